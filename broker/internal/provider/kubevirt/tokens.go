package kubevirt

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	kubejson "sigs.k8s.io/json"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// This file keeps a caller from a service account's token, which a Secret can hold and a VM can mount.

const (
	// maxReadSecret bounds a Secret that is read, in the memory that is set aside for a request's body.
	maxReadSecret = provider.MaxBody / 2

	protobufType  = "application/vnd.kubernetes.protobuf"
	protobufMagic = "k8s\x00"
	// These are the numbers of Unknown.raw and Secret.type, and of the last field of either message.
	rawField, typeField, lastField = 2, 3, 5
)

var (
	errUnreadable = fault.New(fault.InvalidRequest,
		"the broker must inspect this body; send one uncompressed JSON object that has no key twice")
	errNotOpaque = refuse("only a Secret of the type Opaque is relayed, since others can hold a token")

	// mountKeys, here in lower case, give a VM or an image's importer a whole Secret or a service account's token.
	mountKeys = []string{"secret", "secretextraheaders", "serviceaccount"}
	// podKeys choose the service account of an importer's pod, or a program that runs there with its token.
	podKeys = []string{"serviceaccountname", "initimageurl"}
	// labelMaps are the objects whose keys a user chooses.
	labelMaps = []string{"labels", "annotations", "matchLabels", "nodeSelector"}
	// importerAnnotations are the prefixes of those that do what podKeys do, or name a Secret. CDI reads them on a
	// claim, to which it copies a DataVolume's. They and the keys were read from containerized-data-importer c07cdb6f.
	importerAnnotations = []string{
		"cdi.kubevirt.io/storage.import.secret",
		"cdi.kubevirt.io/storage.pod.serviceAccountName",
		"cdi.kubevirt.io/storage.pod.vddk.initimageurl",
	}
)

// bodyCheckFor returns nil if a request's body can pass unread.
func (m *minter) bodyCheckFor(r request) func(http.Header, []byte) error {
	switch {
	case !r.writesObject():
		return nil
	case r.isFor("secrets"):
		return checkNewSecret
	case r.isForImporter(), strings.HasSuffix("."+r.group, ".kubevirt.io"):
		return func(header http.Header, body []byte) error { return m.checkMounts(r, header, body) }
	default:
		return nil
	}
}

// isForImporter reports whether CDI acts on the object itself, and not on what KubeVirt makes of it.
func (r request) isForImporter() bool {
	return r.group == "" && r.resource == "persistentvolumeclaims" || strings.HasSuffix("."+r.group, ".cdi.kubevirt.io")
}

// mediaTypeOf returns "" for a body that the server might read otherwise than its bytes say.
func mediaTypeOf(header http.Header) string {
	mediaType, _, err := mime.ParseMediaType(strings.Join(header.Values("Content-Type"), ","))
	if err != nil || len(header.Values("Content-Encoding")) > 0 {
		return ""
	}
	return mediaType
}

// checkMounts looks at every key, so it does not matter what the server makes of one that is there twice.
// A mount's key counts only if its value is an object or a list, since a label can have any name.
func (m *minter) checkMounts(r request, header http.Header, body []byte) error {
	if mediaType := mediaTypeOf(header); mediaType != "application/json" && mediaType != "application/merge-patch+json" {
		return errUnreadable
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	key, isLabel := "", false // These describe the next value. One in a list has no key.
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return errUnreadable
		}
		text, _ := token.(string)
		if isBeforeColon(body[decoder.InputOffset():]) {
			key = text
			continue
		}
		opens := token == json.Delim('{') || token == json.Delim('[')
		if opens && slices.Contains(mountKeys, strings.ToLower(key)) {
			return refuse("the object has %s, which could give a VM a token, so the broker does not relay it", key)
		}
		if err := m.checkText(r, key, text, isLabel); err != nil {
			return err
		}
		if _, isBracket := token.(json.Delim); isBracket { // Labels are flat, so any other bracket ends them.
			isLabel = slices.Contains(labelMaps, key)
		}
		key = ""
	}
}

// isBeforeColon tells a key from a value by the text after it, since the decoder returns both as strings.
func isBeforeColon(rest []byte) bool {
	return bytes.HasPrefix(bytes.TrimLeft(rest, " \t\r\n"), []byte(":"))
}

// checkText judges what a key with a text as its value has an image's importer do.
// Among labels and annotations, only CDI's own annotations do anything.
func (m *minter) checkText(r request, key, text string, isLabel bool) error {
	spec, field := m.doc.Spec.KubeVirt, strings.ToLower(key)
	isAnnotation := slices.ContainsFunc(importerAnnotations, func(start string) bool { return strings.HasPrefix(key, start) })
	// CDI allows a clone by the rights of whoever asks, which here are the root's. For a VM, they are its own.
	namesSource := field == "namespace" && r.isForImporter() && spec.Namespaces != nil
	switch {
	case text == "", isLabel && !isAnnotation:
		return nil
	case isAnnotation || slices.Contains(podKeys, field):
		return refuse("the object has %s, which could give away a Secret or a token through an image's importer; remove it",
			printable.Clip(key, 100))
	case field == "secretref" && !slices.Contains(spec.ReadSecrets, text):
		return refuse("the object's secretRef would send a Secret to an image's server; list it in spec.kubevirt.readSecrets")
	case namesSource && !slices.Contains(spec.Namespaces, text):
		return refuse("the object names a namespace that is not in spec.kubevirt.namespaces, and could copy a disk from there")
	default:
		return nil
	}
}

func checkNewSecret(header http.Header, body []byte) error {
	switch mediaTypeOf(header) {
	case "application/json":
		return checkSecretInJSON(body)
	case protobufType:
		return checkSecretInProtobuf(body)
	default:
		return errUnreadable
	}
}

func checkSecretInJSON(body []byte) error {
	var secret struct {
		Type string `json:"type"`
	}
	// This is the API server's own library.
	duplicates, err := kubejson.UnmarshalStrict(body, &secret, kubejson.DisallowDuplicateFields)
	if err != nil || len(duplicates) > 0 {
		return errUnreadable
	}
	return checkType(secret.Type)
}

func checkType(secretType string) error {
	if secretType != "" && secretType != "Opaque" {
		return errNotOpaque
	}
	return nil
}

func checkSecretInProtobuf(body []byte) error {
	envelope, hasMagic := bytes.CutPrefix(body, []byte(protobufMagic))
	if !hasMagic {
		return errUnreadable
	}
	return eachValue(envelope, rawField, func(secret []byte) error {
		return eachValue(secret, typeField, func(secretType []byte) error { return checkType(string(secretType)) })
	})
}

// eachValue checks every value that a message has for a field, so it does not matter which the server takes.
func eachValue(message []byte, field protowire.Number, check func([]byte) error) error {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		isPlain := kind == protowire.BytesType || kind == protowire.VarintType && number != field
		if size < 0 || number > lastField || !isPlain {
			return errUnreadable
		}
		if number == field {
			_, _, tagSize := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tagSize:])
			if err := check(value); err != nil {
				return err
			}
		}
		message = message[size:]
	}
	return nil
}

// A secretGuard is a transport that passes a Secret on only if it is opaque.
type secretGuard struct{ next http.RoundTripper }

func (g secretGuard) RoundTrip(req *http.Request) (*http.Response, error) {
	reply, err := g.next.RoundTrip(req)
	if err != nil || reply.StatusCode/100 != 2 {
		return reply, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReadSecret+1))
	if err != nil {
		return nil, err
	}
	if len(body) > maxReadSecret || checkSecretInJSON(body) != nil {
		return nil, fault.New(fault.RelayFailed,
			"the reply is not a Secret of the type Opaque and of at most %d KiB, so it was not passed on", maxReadSecret>>10)
	}
	reply.Body = io.NopCloser(bytes.NewReader(body))
	return reply, nil
}
