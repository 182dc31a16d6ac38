package server

import (
	"testing"

	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// UnlistWhoAmI makes a method one that somebody forgot to list.
func UnlistWhoAmI(t *testing.T) {
	t.Helper()
	delete(methods, pb.AdminService_WhoAmI_FullMethodName)
	t.Cleanup(func() { methods[pb.AdminService_WhoAmI_FullMethodName] = loggedIn })
}
