package aws

import (
	"cmp"
	"encoding/xml"
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/cloud/sigv4"
	"github.com/credbroker/credbroker/internal/cloud/stsxml"
)

// errorCode returns AWS's name for a refusal. None is a code that makes machine-controller give a Machine up,
// as AuthFailure does, or one that makes an SDK try again whatever the status.
func errorCode(refused refusal.Error) string {
	switch {
	case refused.Reason == foreignKeys.Reason:
		return "InvalidClientTokenId"
	case refused.Status == http.StatusBadRequest:
		return "ValidationError"
	case refused.Status == http.StatusForbidden:
		return "AccessDenied"
	default:
		return "ServiceUnavailable"
	}
}

// errorWriter returns the writer for the form of error that a request's client can read.
func errorWriter(r *http.Request, at protocol.Host) func(http.ResponseWriter, refusal.Error) {
	signature, _ := sigv4.Parse(r) // A presigned URL has none, and goes by its host.
	service := cmp.Or(signature.Service, awsname.ParseHost(at.Origin.Host()).Service)
	isForm := strings.HasPrefix(r.Header.Get("Content-Type"), "application/x-www-form-urlencoded")
	switch {
	case service == "ec2":
		return writeEC2Error
	case service == "s3":
		return writeS3Error
	case service == "route53", service == "cloudfront", isForm, r.URL.Query().Has("Action"):
		return writeQueryError
	}
	return writeJSONError
}

// writeQueryError is for the query protocol, and for those REST APIs that speak XML, other than S3.
func writeQueryError(w http.ResponseWriter, refused refusal.Error) {
	stsxml.Error(w, refused.Status, errorCode(refused), refused.Message, refused.RequestID)
}

func writeEC2Error(w http.ResponseWriter, refused refusal.Error) {
	w.Header().Set("X-Amzn-Requestid", refused.RequestID)
	writeXML(w, refused.Status, struct {
		XMLName   xml.Name `xml:"Response"`
		Code      string   `xml:"Errors>Error>Code"`
		Message   string   `xml:"Errors>Error>Message"`
		RequestID string   `xml:"RequestID"`
	}{Code: errorCode(refused), Message: refused.Message, RequestID: refused.RequestID})
}

func writeS3Error(w http.ResponseWriter, refused refusal.Error) {
	w.Header().Set("X-Amz-Request-Id", refused.RequestID)
	writeXML(w, refused.Status, struct {
		XMLName   xml.Name `xml:"Error"`
		Code      string   `xml:"Code"`
		Message   string   `xml:"Message"`
		RequestID string   `xml:"RequestId"`
	}{Code: errorCode(refused), Message: refused.Message, RequestID: refused.RequestID})
}

func writeXML(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", stsxml.ContentType)
	w.WriteHeader(status)
	_ = xml.NewEncoder(w).Encode(body) // Only the connection can fail.
}

// writeJSONError is for the JSON protocol, whose clients read the code from the body, and for REST APIs
// that speak JSON, whose clients read it from the header.
func writeJSONError(w http.ResponseWriter, refused refusal.Error) {
	w.Header().Set("X-Amzn-Errortype", errorCode(refused))
	w.Header().Set("X-Amzn-Requestid", refused.RequestID)
	protocol.WriteJSON(w, refused.Status, map[string]any{"__type": errorCode(refused), "message": refused.Message})
}
