// Package source has what the sources of Secrets share. Each source is a package below it.
package source

import (
	"errors"
	"time"

	"github.com/credbroker/credbroker/internal/config"
)

// ErrOutage marks a failure to list that says nothing about which Secrets there are.
var ErrOutage = errors.New("the API server is unavailable")

// A Secret is what a Subscriber learns of one. It holds no data, and never changes: a source
// reports another *Secret when anything that it keeps has changed, and else the same one.
type Secret struct {
	config.SecretMeta
	// Created is zero for a mounted Secret.
	Created time.Time
	// WrongType says why the Secret cannot be a root, or is nil.
	WrongType error
}

// A Subscriber is told about some Secrets of one namespace. Its functions must not block.
type Subscriber struct {
	Namespace string
	// Select reports whether a Secret is wanted, and returns the part of its metadata that is.
	Select func(config.SecretMeta) (config.SecretMeta, bool)
	// Listed gets all wanted Secrets by name, or why they cannot be had. It must not keep or change the map.
	Listed func(all map[string]*Secret, err error)
	// Changed gets each change after that. The Secret is nil if it has gone, or is no longer wanted.
	Changed func(name string, secret *Secret)
}
