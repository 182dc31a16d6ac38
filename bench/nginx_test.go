package bench

import (
	"fmt"
	"net"
	"os"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// nginxConfig is one hop: one process, which sets a header, writes a log, and keeps its connections alive.
// It streams a large reply, as the relay does, and puts none of it on disk.
const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
error_log stderr notice;
events {}
http {
  access_log access.log;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
  keepalive_requests 100000000;
  upstream next { server %[2]s; keepalive 64; keepalive_requests 100000000; }
  server {
    listen %[1]s;
    ssl_certificate %[4]s/tls.crt;
    ssl_certificate_key %[4]s/tls.key;
    ssl_protocols TLSv1.3;
    location / {
      proxy_pass https://next;
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_set_header Authorization "Bearer %[3]s";
      proxy_ssl_protocols TLSv1.3;
      proxy_ssl_verify on;
      proxy_ssl_name %[5]s;
      proxy_ssl_trusted_certificate %[4]s/ca.crt;
      proxy_max_temp_file_size 0;
    }
  }
}
`

// startNginx puts two hops in front of an API: plain in, and TLS between them and to the API. It returns their URL.
func startNginx(r *Rig, api, token string) (url string, first, second *os.Process) {
	hop := func(addr, options, next, nextName, token string) *os.Process {
		dir := r.TB.TempDir()
		r.Must(os.WriteFile(dir+"/nginx.conf", fmt.Appendf(nil, nginxConfig, addr+options, next, token, r.Dir, nextName), 0o600))
		process, log := run(r, nil, peer(r, "BENCH_NGINX"), "-p", dir, "-c", "nginx.conf", "-e", "stderr")
		for range 500 {
			if conn, err := new(net.Dialer).DialContext(r.TB.Context(), "tcp", addr); err == nil {
				r.Must(conn.Close())
				return process
			}
			time.Sleep(10 * time.Millisecond)
		}
		r.TB.Fatal(log)
		return nil
	}
	outer, inner := freeAddress(r), freeAddress(r)
	second = hop(inner, " ssl", api, "localhost", token)
	return "http://" + outer, hop(outer, "", inner, "broker.test", placeholder), second
}
