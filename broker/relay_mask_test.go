package broker_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// echoWith gives the broker a token, and returns the reply of an API that sends a text.
func (a *relayRig) echoWith(token, contentType, text string) (string, error) {
	a.Setenv("MACHINE_ACME_API_TOKEN", token)
	time.Sleep(time.Second)
	a.answers(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		_, _ = io.WriteString(w, "<"+text+">")
	})
	return a.do("GET", API+"/servers", nil)
}

func TestRelayMasksAnyEscapes(t *testing.T) {
	withRelay(t, func(t *testing.T, a *relayRig) {
		a.Setenv("MACHINE_ACME_API_TOKEN", "a+marker/0123=")
		time.Sleep(time.Second)
		for _, echo := range []string{`a+marker/0123\u003d`, "a&#43;marker/0123=", "a%2bmarker%2f0123%3d", `a\u0026#43;marker%252F0123&equals;`} {
			a.answers(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("X-Echo", echo)
				_, _ = io.WriteString(w, "<"+echo+">")
			})
			stars := strings.Repeat("*", len(echo))
			if text := a.ok("GET", API+"/servers", nil); !strings.Contains(text, "X-Echo:["+stars+"]") || !strings.HasSuffix(text, "<"+stars+">") {
				t.Errorf("%s: %s", echo, text)
			}
			a.answers(func(w http.ResponseWriter, _ *http.Request) { // The rig looks for the token in the audit log.
				conn, _, _ := http.NewResponseController(w).Hijack()
				_, _ = io.WriteString(conn, echo+"\r\n\r\n")
				_ = conn.Close()
			})
			a.fails(fault.RelayFailed, "GET", API+"/servers", nil)
		}
	})
}

func TestRelayPassesCharsetsThatExtendASCII(t *testing.T) {
	withRelay(t, func(t *testing.T, a *relayRig) {
		const ascii = "key-marker-0123"
		for _, c := range []struct{ token, charset, echo string }{
			{ascii, "latin1", ascii},
			{ascii, `"Shift_JIS"`, ascii},
			{ascii, "gb18030", ascii},
			{ascii, "IBM437", ascii},
			{ascii, "utf8", ascii},
			{ascii, "us-ascii", ascii},
			{"clé-marker", "latin1", "cl\xe9-marker"},
			{"clé-marker", "latin1", "clé-marker"},
			{"€é-marker", "iso-8859-15", "\xa4&eacute;-marker"},
			{"ключ-marker", "koi8-r", "\xcb\xcc\xc0\xde-marker"},
		} {
			text, err := a.echoWith(c.token, "text/plain; charset="+c.charset, c.echo)
			if err != nil || !strings.HasSuffix(text, "<"+strings.Repeat("*", len(c.echo))+">") {
				t.Errorf("%s: %q, %v", c.charset, text, err)
			}
		}
		for _, charset := range []string{"utf-16le", "UTF-32", "utf-7", "ibm037", "iso-2022-jp", "hz-gb-2312", "unheard-of", "utf-8; charset=utf-16"} {
			_, err := a.echoWith(ascii, "text/plain; charset="+charset, "text")
			Contains(t, fmt.Sprint(charset, err), "could not be masked")
		}
		_, err := a.echoWith("鍵-marker", "text/plain; charset=shift_jis", "text")
		Contains(t, fmt.Sprint(err), "could not be masked")
	})
}

func TestRelayPassesEachEventAtOnce(t *testing.T) {
	for _, token := range []string{"key-marker-0123", APIToken("acme")} {
		withRelay(t, func(t *testing.T, a *relayRig) {
			const event = "data: {\"progress\": 10}\n\n"
			a.Setenv("MACHINE_ACME_API_TOKEN", token)
			time.Sleep(time.Second)
			a.answers(func(w http.ResponseWriter, _ *http.Request) {
				for range 3 {
					_, _ = io.WriteString(w, event)
					_ = http.NewResponseController(w).Flush()
					time.Sleep(10 * time.Second)
				}
			})
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, API+"/servers", nil)
			a.Must(err)
			start := time.Now()
			reply, err := a.transport.RoundTrip(req)
			a.Must(err)
			defer reply.Body.Close()
			for i := range 3 {
				got := make([]byte, len(event))
				_, err := io.ReadFull(reply.Body, got)
				if late := time.Since(start) - time.Duration(i)*10*time.Second; err != nil || string(got) != event || late > time.Second {
					t.Errorf("event %d was %q, %v late: %v", i, got, late, err)
				}
			}
			_, _ = io.Copy(io.Discard, reply.Body)
		})
	}
}

func TestRelayReadsNoBodyWhereNoRuleCouldBeGotRound(t *testing.T) {
	withRelay(t, func(t *testing.T, a *relayRig) {
		document, _, _ := strings.Cut(a.APICredential("acme"), "  rules:")
		a.Configure(document)
		a.ok("PUT", API+"/servers/1", strings.NewReader("packed"), "Content-Type", "application/json", "Content-Encoding", "gzip")
		Contains(t, a.bodies[0], "packed")
	})
}

func TestRelayRefusesMethodInABody(t *testing.T) {
	const form, object, parts = "application/x-www-form-urlencoded", "application/json", "multipart/form-data; boundary=b"
	long := strings.Repeat("x", 200<<10)
	part := func(name, value string) string {
		return "--b\r\nContent-Disposition: form-data; name=" + name + "\r\n\r\n" + value + "\r\n"
	}
	withRelay(t, func(t *testing.T, a *relayRig) {
		for _, c := range [][2]string{
			{form, "_method=DELETE"},
			{form, "a=" + long + "&%5Fmethod=DELETE"},
			{"", "_method=DELETE"},
			{object, `{"a": "` + long + `", "_method": "DELETE"}`},
			{parts, part("a", long) + part(`"_method"`, "DELETE") + "--b--\r\n"},
		} {
			if _, err := a.do("POST", API+"/servers", strings.NewReader(c[1]), "Content-Type", c[0]); !strings.Contains(fmt.Sprint(err), "_method") {
				t.Errorf("%.40q: %v", c, err)
			} else if line := a.LastAudit(); line.Reason != string(fault.InvalidRequest) {
				t.Errorf("%.40q was audited as %+v", c, line)
			}
		}
		if len(a.seen()) > 0 {
			t.Fatalf("the API got %d whole requests", len(a.seen()))
		}
		for i, c := range [][2]string{
			{form, "payment_method=card&note=_method%3DDELETE" + long},
			{object, `{"note": "_method", "labels": {"_method": "DELETE"}}`},
			{parts, part("a", `Content-Disposition: form-data; name="_method"`+"\r\n\r\n") + "--b--\r\n"},
			{"text/plain", "_method=DELETE"},
		} {
			if a.ok("POST", API+"/servers", strings.NewReader(c[1]), "Content-Type", c[0]); a.bodies[i] != c[1] {
				t.Errorf("%.40q arrived as %.40q", c, a.bodies[i])
			}
		}
	})
}

func TestNoSecretFieldIsStaged(t *testing.T) {
	const refused, staged = "is or holds a", "<nil>"
	for _, c := range []struct{ user, password, token, file, want string }{
		{"key-0123456789", "x", "", "user: key-0123456789", refused},
		{"key-0123456789", "api_token", "", "user: key-0123456789", refused},
		{"", "", "me:pass+0123456", "password: pass+0123456", refused},
		{"", "", "me:pass+0123456", "https://me:pass%2b0123456@api.cloud.test", refused},
		{"", "", "key-012345:pass+0123456", "user: key-012345", refused},
		{"administrator", "pass+0123456", "", "password: cGFzcyswMTIzNDU2", refused},
		{"administrator", "pass+0123456", "", "user: administrator", staged},
		{"key-0123456789", "api_token", "", "api_token: another", staged},
	} {
		withBoot(t, Bootstrap("acme"), func(t *testing.T, r bootRig) {
			r.Setenv("MACHINE_ACME_API_USERNAME", c.user)
			r.Setenv("MACHINE_ACME_API_PASSWORD", c.password)
			r.Setenv("MACHINE_ACME_API_TOKEN", c.token)
			r.Mount("secrets/cluster-acme/azure-json", map[string]string{"worker": c.file})
			r.Configure(Bootstrap("acme") + r.APICredential("acme", "auth: bearer", "auth: basic"))
			time.Sleep(10 * time.Second)
			_, err := r.acme.Stage(t.Context(), client.Boot{Machine: "a", Files: []client.SecretFile{azureJSON}}, []byte(bootData))
			if !strings.Contains(fmt.Sprint(err), c.want) {
				t.Errorf("%+v: %v", c, err)
			}
		})
	}
}
