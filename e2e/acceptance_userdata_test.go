//go:build e2e && acceptance

package e2e

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"strings"
)

// The user data here has the form and the size, 3 to 4 KB, of what Kubermatic's operating-system-manager renders:
// an SSH key, the machine's name, and a unit that runs a script with the join token in it.

const (
	joinToken = "k3v9x2.7hq4m8w1c6t5n0zr"
	// machineNameMark is what the controller replaces with a Machine's name, as it is and escaped for a URL.
	machineNameMark = "<MACHINE_NAME>"

	joinUnit = "[Unit]\nWants=network-online.target\n\n[Service]\nType=oneshot\nExecStart=/opt/bin/join\n\n" +
		"[Install]\nWantedBy=multi-user.target\n"
	// windowsScript is user data that the broker cannot stage, since neither cloud-init nor Ignition reads it.
	windowsScript = "#ps1_sysnative\nJoin-Cluster -Name " + machineNameMark + " -Token " + joinToken + "\n"
)

var (
	sshKey     = "ssh-rsa " + strings.Repeat("AAAAB3Nz", 45) + " owner@example.com"
	joinScript = "#!/bin/sh\nset -eu\n" + strings.Repeat("echo \"preparing $(hostname) to join\" >>/var/log/join.log\n", 28) +
		"curl -fsS -H 'Authorization: Bearer " + joinToken + "' https://api.cluster.example/node-config | sh\n"
)

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// joinTokenForms has the token as it is in each kind of user data.
func joinTokenForms() []string { return []string{joinToken, inBase64(joinScript)} }

func ubuntuUserData() string {
	return fmt.Sprintf(`#cloud-config
hostname: %[1]s

ssh_pwauth: false

ssh_authorized_keys:
- '%s'
write_files:
- path: '/opt/bin/join'
  permissions: '0755'
  encoding: 'b64'
  content: |-
    %s

- path: '/etc/systemd/system/join.service'
  permissions: '0644'
  encoding: 'b64'
  content: |-
    %s

- path: /etc/machine-name
  permissions: '0600'
  content: |-
        %[1]s

runcmd:
- systemctl enable --now join.service
`, machineNameMark, sshKey, inBase64(joinScript), inBase64(joinUnit))
}

// flatcarUserData takes a version of Ignition's spec. The operating-system-manager writes 2.3.0.
func flatcarUserData(version string) string {
	files := []object{
		{"path": "/etc/machine-name", "mode": 0o600, "contents": object{"source": "data:," + url.PathEscape(machineNameMark)}},
		{"path": "/opt/bin/join", "mode": 0o755, "contents": object{"source": "data:," + url.PathEscape(joinScript)}},
	}
	config := object{
		"ignition": object{"version": version, "config": object{}, "security": object{"tls": object{}}, "timeouts": object{}},
		"passwd":   object{"users": []object{{"name": "core", "sshAuthorizedKeys": []string{sshKey}}}},
		"storage":  object{"files": files},
		"systemd":  object{"units": []object{{"name": "join.service", "enabled": true, "contents": joinUnit}}},
	}
	if strings.HasPrefix(version, "2.") {
		config["networkd"] = object{}
		for _, file := range files {
			file["filesystem"] = "root"
		}
	}
	return jsonOf(config)
}

// sentFor returns the user data that the controller sends for one Machine.
func sentFor(machine, userData string) string {
	return strings.NewReplacer(machineNameMark, machine, url.QueryEscape(machineNameMark), machine).Replace(userData)
}
