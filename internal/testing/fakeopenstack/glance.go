package fakeopenstack

import "net/http"

// Glance returns the image service. Clients reach its path / at url.
func (c *Cloud) Glance(url string) http.Handler {
	image := object{"id": ImageID, "name": Image, "status": "active", "visibility": "public", "min_disk": 4}
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", public(object{"versions": []object{version("v2.0", url+"/v2/")}}))
	mux.Handle("GET /v2/images", c.authenticated(func(_ *project, r *http.Request) (int, object) {
		return list(r, "images", []object{image}, "name")
	}))
	return mux
}
