package rootform

// A Secret with only a user and a password could be for any server, and is recognized as http-basic.
var nutanix = &vocabulary{
	provider: "nutanix", prefix: "NUTANIX",
	signs: [][]string{{"PASSWORD"}, {"CSI_USERNAME"}},
	terms: []*term{
		identity("USERNAME"),
		field("PASSWORD"),
		checked(func(claim) bool { return true }, "", "CSI_USERNAME"),
		refused("would lead a controller past its agent; remove it, and if Prism needs a proxy, "+
			"set HTTPS_PROXY for the broker", "PROXY_URL"),
	},
}

var vcd = &vocabulary{
	provider: "vcd", prefix: "VCD",
	signs: [][]string{{"PASSWORD", "API_TOKEN"}, {"ORG"}},
	terms: []*term{
		field("ORG", "organization"),
		identity("USERNAME", "user"),
		field("PASSWORD"),
		field("API_TOKEN", "refreshToken"),
		checked(isPaired, notPaired, "URL"),
	},
}
