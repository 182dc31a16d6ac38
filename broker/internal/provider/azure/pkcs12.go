package azure

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/gob"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/credbroker/credbroker/internal/secret"
)

// This file opens PKCS #12 in a child process. An encrypted part can hide any number of iterations from isCostly,
// the library has no limit, and a goroutine cannot be stopped.

const (
	// childVariable turns any program that links this package into that child.
	childVariable = "CREDBROKER_INTERNAL_OPEN_PKCS12"
	maxOpenTime   = 2 * time.Second
)

// These are the child's exit statuses.
const (
	exitPanic    = 2 // Go's own
	exitForm     = 10
	exitPassword = 11
	exitCost     = 12
)

var (
	errNoChild = errors.New("the broker could not run its own program to open CLIENT_CERTIFICATE; allow that, or use PEM")

	// oneChild keeps all files together to one core.
	oneChild sync.Mutex
)

// A lockedFile is the child's input.
type lockedFile struct {
	Content  []byte
	Password string
}

func init() {
	if os.Getenv(childVariable) == "" {
		return
	}
	time.AfterFunc(maxOpenTime, func() { os.Exit(exitCost) }) // This holds even if the parent is gone.
	syscall.Exit(runChild())                                  // Under the race detector, os.Exit(0) would wait a second.
}

// runChild writes the key and then the certificates, the key's own first.
func runChild() (status int) {
	var file lockedFile
	if err := gob.NewDecoder(os.Stdin).Decode(&file); err != nil {
		return 1
	}
	key, leaf, chain, err := pkcs12.DecodeChain(file.Content, file.Password)
	if errors.Is(err, pkcs12.ErrIncorrectPassword) || errors.Is(err, pkcs12.ErrDecryption) {
		return exitPassword
	}
	if err != nil {
		return exitForm
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return exitForm
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
	for _, c := range append([]*x509.Certificate{leaf}, chain...) {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	if _, err := os.Stdout.Write(text); err != nil {
		return 1
	}
	return 0
}

// toPEM runs the child. azidentity itself reads only the ciphers that OpenSSL wrote before its version 3.
func (f lockedFile) toPEM() ([]byte, error) {
	if isCostly(f.Content) {
		return nil, errCertificateCost
	}
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoChild, err)
	}
	var input bytes.Buffer
	_ = gob.NewEncoder(&input).Encode(f) // Bytes and a string always encode.
	child := exec.Command(self)          //nolint:gosec // It is this program.
	child.Env, child.Stdin = []string{childVariable + "=1"}, &input

	oneChild.Lock()
	defer oneChild.Unlock()
	text, err := child.Output()
	switch child.ProcessState.ExitCode() {
	case exitForm, exitPanic:
		return nil, errCertificateForm
	case exitPassword:
		return nil, errCertificatePassword
	case exitCost:
		return nil, errCertificateCost
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoChild, err)
	}
	return text, nil
}

// An opener remembers a Credential's last file, since a root is read again and again, above all one that fails.
type opener struct {
	mu   sync.Mutex
	last [sha256.Size]byte // of the file and its password
	text secret.Value
	err  error
}

func (o *opener) open(file lockedFile) ([]byte, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	digest := sha256.Sum256(fmt.Appendf(nil, "%q%s", file.Password, file.Content))
	if digest != o.last || errors.Is(o.err, errNoChild) {
		text, err := file.toPEM()
		o.last, o.text, o.err = digest, secret.New(string(text)), err
	}
	return []byte(o.text.Reveal()), o.err
}
