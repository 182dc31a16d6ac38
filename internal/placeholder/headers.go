package placeholder

// These are where a client holds the Secret as its session, once it has logged in.
const (
	// PrismCookie is the cookie that the agent sets in the place of Nutanix's.
	PrismCookie = "NTNX_IGW_SESSION"
	// DirectorHeader is the header in which VMware Cloud Director returns a token, and reads it.
	DirectorHeader = "X-Vmware-Vcloud-Access-Token"
)
