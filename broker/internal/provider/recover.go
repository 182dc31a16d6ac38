package provider

import (
	"fmt"
	"runtime/debug"
)

// Recovered makes a call to a provider, and turns a panic into an error.
// The error leaves out the panic's value, which may hold a root.
func Recovered(call func() error) (err error) {
	defer func() {
		if recover() != nil {
			err = fmt.Errorf("panic in a provider: %s", debug.Stack())
		}
	}()
	return call()
}
