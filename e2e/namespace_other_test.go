//go:build e2e && !linux

package e2e

import "testing"

func isolate(t *testing.T, _ func()) { t.Fatal("this test needs the namespaces of Linux") }

func replaceHosts(*testing.T, string) {}
