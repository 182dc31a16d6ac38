package fakeoauth

import (
	"net/http"
	"time"
)

// adfsTenant stands where Entra ID has the tenant.
const adfsTenant = "adfs"

func adfsDiscovery(w http.ResponseWriter, r *http.Request) {
	base := "https://" + r.Host + "/" + adfsTenant
	reply(w, http.StatusOK, object{
		"issuer": base, "token_endpoint": base + "/oauth2/token/",
		"authorization_endpoint": base + "/oauth2/authorize/",
	})
}

// adfsToken takes a resource or a scope at one path. It gives the life as a number, and no expires_on.
func (c *Clouds) adfsToken(w http.ResponseWriter, r *http.Request) {
	r.SetPathValue("tenant", TenantID) // It has the same clients.
	if r.PostFormValue("resource") == "" {
		c.entraToken(w, r)
	} else if client, ok := entraClient(w, r); ok {
		token := c.issue(Grant{client, r.PostFormValue("resource"), time.Hour})
		reply(w, http.StatusOK,
			object{"token_type": "bearer", "expires_in": time.Hour.Seconds(), "access_token": token})
	}
}
