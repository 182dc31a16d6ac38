package mask

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/secret"
)

func serverList(servers int) string {
	var list strings.Builder
	for i := range servers {
		fmt.Fprintf(&list, `{"id":%d,"name":"worker-%x","status":"running","created":"2026-01-30T23:50:00+00:00",`+
			`"public_net":{"ipv4":{"ip":"192.0.2.%d","dns_ptr":"static.%[3]d.2.0.192.clients.example"}},"labels":{"cluster":"acme"},`+
			`"image":{"id":"70a599e0-31e7-49b7-b260-868f441e862b","description":"Debian 12 \u003cstable\u003e\n"},`+
			`"links":[{"href":"https://api.cloud.test/v1/servers/%[1]d/actions?page=2\u0026per_page=25"}]},`, i, i*7919, i%256)
	}
	return list.String()
}

func benchmarkCopy(b *testing.B, key, text string) {
	b.Helper()
	m, body := New(secret.New(key)), strings.NewReader("")
	b.SetBytes(int64(len(text)))
	b.ReportAllocs()
	for b.Loop() {
		body.Reset(text)
		if _, err := m.Copy(body, func([]byte) error { return nil }); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkOrdinaryReplies(b *testing.B) {
	for _, key := range [][2]string{
		{"token", "jEheVytlAoFl7F8MqUQ7jAo2hOXASztXw3kPq9LmZ0xYc5RbN1uT6dGs4HiK8vWe"},
		{"password", "s3cret pass!word"},
	} {
		for _, reply := range [][2]string{
			{"small", serverList(2)}, {"large", serverList(3000)}, {"base64", base64.StdEncoding.EncodeToString([]byte(serverList(2000)))},
		} {
			b.Run(key[0]+"/"+reply[0], func(b *testing.B) { benchmarkCopy(b, key[1], reply[1]) })
		}
	}
}

func BenchmarkHostileReplies(b *testing.B) {
	for _, unit := range hostile {
		b.Run(unit, func(b *testing.B) { benchmarkCopy(b, token, strings.Repeat(unit, 1<<18/len(unit))) })
	}
}
