//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekube"
)

func TestCredentialLimitHoldsForFilesAndResources(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme", "globex")
		c := r.UseCluster()
		var files strings.Builder
		for i := range 200_000 - 1 {
			fmt.Fprintf(&files, `{"apiVersion":"credbroker.io/v1","kind":"Credential","metadata":{"name":"c%d"},"spec":{`+
				`"tenant":"many","from":{"ambient":{}},"callers":[{"issuer":"platform","subject":"many"}],`+
				`"endpoints":["https://cloud.test"],"azure":{}}}`+"\n---\n", i)
		}
		r.Configure(files.String())
		c.Apply(Credential("globex"))
		time.Sleep(time.Second)
		c.Apply(Credential("acme"))
		r.Start()
		time.Sleep(5 * time.Second)
		r.As(Subject("globex")).Get("globex")
		r.As(Subject("acme")).Refused("acme", fault.NotAllowed)
		Contains(t, c.Condition("Credential", "acme", "Accepted"), "False Invalid", "limit of 200000 Credentials")

		c.Delete("Credential", fakekube.Namespace, "globex")
		time.Sleep(5 * time.Second)
		r.As(Subject("acme")).Get("acme")
	})
}
