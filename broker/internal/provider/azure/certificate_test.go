package azure

import (
	"bytes"
	"encoding/base64"
	"errors"
	"os"
	"testing"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/config"
)

// testdata/make.sh wrote the files.
func sample(t testing.TB, name string) []byte {
	file, err := os.ReadFile("testdata/" + name + ".p12")
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestCertificatesAsOpenSSLWritesThem(t *testing.T) {
	for _, c := range []struct {
		name, password string
		certificates   int
		want           error
	}{
		{"default", "marker", 1, nil},
		{"umlauts", "pässwört", 1, nil},
		{"no-password", "", 1, nil},
		{"chain", "marker", 2, nil},
		{"unencrypted", "", 1, nil},
		{"legacy-chain", "marker", 2, nil},
		{"legacy-no-password", "", 1, nil},
		{"3des", "marker", 1, nil},
		{"default", "wrong", 0, errCertificatePassword},
		{"default", "", 0, errCertificatePassword},
		{"no-key", "marker", 0, errCertificateForm},
		{"ecdsa", "", 0, errCertificateKey},
		{"costly-mac", "", 0, errCertificateCost},
		{"costly-key", "", 0, errCertificateCost},
	} {
		file := sample(t, c.name)
		for _, stored := range [][]byte{file, []byte(base64.StdEncoding.EncodeToString(file) + "\r\n")} {
			keys := map[string][]byte{"certificate": stored, "password": []byte(c.password)}
			r, err := root.FromSecret(&config.Credential{}, "the Secret", []string{"certificate", "password"}, fields,
				func(key string) ([]byte, error) { return keys[key], nil })
			if err != nil {
				t.Fatal(err)
			}
			chain, key, err := readCertificate(r)
			if !errors.Is(err, c.want) || len(chain) != c.certificates {
				t.Errorf("%+v: got %d certificates and %v", c, len(chain), err)
			} else if err == nil && !key.PublicKey.Equal(chain[0].PublicKey) {
				t.Errorf("%s: the key is not the certificate's", c.name)
			}
		}
	}
}

func FuzzIsCostly(f *testing.F) {
	costly := sample(f, "costly-mac")
	f.Add(sample(f, "default"))
	f.Fuzz(func(t *testing.T, der []byte) {
		if isOneValue(der) && !isCostly(append(bytes.Clone(der), costly...)) {
			t.Error("a value hides the costly one that follows it")
		}
	})
}
