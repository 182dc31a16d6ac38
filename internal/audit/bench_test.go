package audit

import (
	"bytes"
	"encoding/json"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/text/printable"
)

// BenchmarkEncode compares appendLine with encoding/json, on the line of an Issue from the cache.
func BenchmarkEncode(b *testing.B) {
	entry := Entry{
		RequestID: "0123456789abcdef", Action: "Issue", Verdict: Allow, Issuer: "platform",
		Caller: "system:serviceaccount:cluster-acme:machine-controller", Peer: "10.0.0.1:54321",
		Tenant: "acme", Credential: "acme-aws", Reference: "env:MACHINE_ACME",
		Endpoint: "https://ec2.eu-central-1.amazonaws.com", AccessKeyID: "STANDIN0123456789012",
		SessionName: "acme@cluster-acme.machine-controller-0123456789abcdef", Expiry: time.Now(),
		RootVersion: "0123456789ab", LeaseID: "0123456789abcdef0123456789ab", Cache: "hit",
	}
	now := time.Now()
	b.Run("appendLine", func(b *testing.B) {
		var line []byte
		for b.Loop() {
			line = entry.appendLine(line[:0], now)
		}
	})
	b.Run("json", func(b *testing.B) {
		var line bytes.Buffer
		encoder := json.NewEncoder(&line)
		encoder.SetEscapeHTML(false)
		for b.Loop() {
			e := entry
			e.Time, e.Expiry = now.UTC(), e.Expiry.UTC()
			for _, text := range []*string{
				&e.RequestID, &e.Action, &e.Verdict, &e.Reason, &e.Issuer, &e.Caller, &e.Pod, &e.Node, &e.Peer,
				&e.Tenant, &e.Credential, &e.Reference, &e.Endpoint, &e.Method, &e.AccessKeyID, &e.SessionName,
				&e.RootVersion, &e.LeaseID, &e.Cache, &e.Detail, &e.Machine, &e.StagedID, &e.Storage, &e.Selector,
				&e.Note,
			} {
				*text = printable.Clip(*text, maxField)
			}
			line.Reset()
			if err := encoder.Encode(&e); err != nil {
				b.Fatal(err)
			}
		}
	})
}
