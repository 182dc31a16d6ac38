// Package fakeservers is the stand-in for Hetzner's API in 'credbroker dev'. It only lists servers and locations.
package fakeservers

import (
	"encoding/json"
	"net/http"
	"strings"
)

// Projects is an API in which each token opens one project, which has one server. It has the projects' names, by token.
type Projects map[string]string

type object = map[string]any

func (p Projects) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	token, isBearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	project, known := p[token]
	call := r.Method + " " + r.URL.Path
	switch {
	case !isBearer || !known:
		fail(w, http.StatusUnauthorized, "unauthorized", "unable to authenticate")
	case call == "GET /v1/servers":
		reply(w, http.StatusOK, object{"servers": []object{{"id": 1, "name": project + "-worker-1"}}})
	case call == "GET /v1/locations":
		reply(w, http.StatusOK, object{"locations": []object{{"id": 1, "name": "fsn1"}}})
	default:
		fail(w, http.StatusNotFound, "not_found", "this stand-in has only GET /v1/servers and GET /v1/locations")
	}
}

func fail(w http.ResponseWriter, status int, code, message string) {
	reply(w, status, object{"error": object{"code": code, "message": message}})
}

func reply(w http.ResponseWriter, status int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // Only the connection can fail.
}
