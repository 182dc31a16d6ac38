// Package googlename has the names of Google's that the broker and the agent must agree on.
package googlename

// TokenURL is the token_uri of Google's service account keys, and of their placeholders.
const TokenURL = "https://oauth2.googleapis.com/token" //nolint:gosec // It is only an address.

// PlaceholderKeyIDPrefix begins the private_key_id of every placeholder. It is "credbroker" in hexadecimal.
const PlaceholderKeyIDPrefix = "6372656462726f6b6572"
