package bootstrap

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/hex"

	"github.com/credbroker/credbroker/internal/secret"
)

// A Ticket is the secret with which a machine fetches its staged data. The data's key is derived from it.
type Ticket struct{ secret.Value }

// NewTicket returns a ticket of 256 random bits.
func NewTicket() Ticket { return Ticket{secret.New(rand.Text() + rand.Text())} }

// Derive returns a ticket for the record with the given id. It says nothing about t.
func (t Ticket) Derive(id string) (Ticket, error) {
	bits, err := hkdf.Key(sha256.New, []byte(t.Reveal()), nil, "credbroker ticket "+id, 32)
	return Ticket{secret.New(base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(bits))}, err
}

// Hash returns the ticket's SHA-256, under which the store keeps the data.
func (t Ticket) Hash() string {
	sum := sha256.Sum256([]byte(t.Reveal()))
	return hex.EncodeToString(sum[:])
}

func (t Ticket) cipher() (cipher.AEAD, error) {
	key, err := hkdf.Key(sha256.New, []byte(t.Reveal()), nil, "credbroker boot data 1", 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Seal encrypts data for the record with the given id.
func (t Ticket) Seal(id string, data []byte) ([]byte, error) {
	c, err := t.cipher()
	if err != nil {
		return nil, err
	}
	return c.Seal(nil, nil, data, []byte(id)), nil
}

// Open undoes Seal.
func (t Ticket) Open(id string, sealed []byte) ([]byte, error) {
	c, err := t.cipher()
	if err != nil {
		return nil, err
	}
	return c.Open(nil, nil, sealed, []byte(id))
}
