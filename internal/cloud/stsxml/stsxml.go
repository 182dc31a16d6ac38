// Package stsxml writes replies in the format of AWS STS.
package stsxml

import (
	"bytes"
	"encoding/xml"
	"net/http"
	"time"
)

// ContentType is that of every reply.
const ContentType = "text/xml"

const namespace = "https://sts.amazonaws.com/doc/2011-06-15/"

// A Session is the result of AssumeRole and AssumeRoleWithWebIdentity.
type Session struct {
	AccessKeyID     string    `xml:"Credentials>AccessKeyId"`
	SecretAccessKey string    `xml:"Credentials>SecretAccessKey"`
	SessionToken    string    `xml:"Credentials>SessionToken"`
	Expiration      time.Time `xml:"Credentials>Expiration"`
	ARN             string    `xml:"AssumedRoleUser>Arn"`
	UserID          string    `xml:"AssumedRoleUser>AssumedRoleId"`
}

// Reply writes the result of an action.
func Reply(w http.ResponseWriter, action, requestID string, result any) {
	encodeResult(begin(w, http.StatusOK, requestID), action, requestID, result)
}

// Result returns the body that Reply writes.
func Result(action, requestID string, result any) []byte {
	var body bytes.Buffer
	encodeResult(xml.NewEncoder(&body), action, requestID, result)
	return body.Bytes()
}

func encodeResult(e *xml.Encoder, action, requestID string, result any) {
	response := xml.StartElement{Name: xml.Name{Space: namespace, Local: action + "Response"}}
	// Only the connection can fail here, and then nobody is left to tell.
	_ = e.EncodeToken(response)
	_ = e.EncodeElement(result, xml.StartElement{Name: xml.Name{Local: action + "Result"}})
	_ = e.EncodeElement(struct {
		ID string `xml:"RequestId"`
	}{requestID}, xml.StartElement{Name: xml.Name{Local: "ResponseMetadata"}})
	_ = e.EncodeToken(response.End())
	_ = e.Close()
}

// Error writes a failure.
func Error(w http.ResponseWriter, status int, code, message, requestID string) {
	side := "Sender"
	if status >= http.StatusInternalServerError {
		side = "Receiver"
	}
	_ = begin(w, status, requestID).EncodeElement(struct {
		Type      string `xml:"Error>Type"`
		Code      string `xml:"Error>Code"`
		Message   string `xml:"Error>Message"`
		RequestID string `xml:"RequestId"`
	}{side, code, message, requestID}, xml.StartElement{Name: xml.Name{Space: namespace, Local: "ErrorResponse"}})
}

func begin(w http.ResponseWriter, status int, requestID string) *xml.Encoder {
	w.Header().Set("Content-Type", ContentType)
	w.Header().Set("X-Amzn-Requestid", requestID)
	w.WriteHeader(status)
	return xml.NewEncoder(w)
}
