package bootstrap

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"
)

var (
	includeStub = regexp.MustCompile(`^#include-once\r?\nhttps?://[^\s/@]+/\S+$`)
	// boothookHead matches the lines that Boothook writes before the script.
	boothookHead = regexp.MustCompile(`^#cloud-boothook\n#!/bin/sh\nobject=.*\ncall\(\) \{ aws .*\n`)
	fetchedURL   = regexp.MustCompile(`^(https?|s3)://[^/@]+(/|$)`)
)

// IsEmptyOrStub reports whether user data has nothing to protect. It knows a stub by its form, which only says
// where the real data is. Controllers may have packed either in gzip.
func IsEmptyOrStub(raw []byte) bool {
	text, err := unpack(raw, maxUserData)
	if err != nil {
		return false
	}
	text = bytes.TrimSpace(text)
	if head := boothookHead.Find(text); head != nil {
		return string(text[len(head):]) == strings.TrimSpace(strings.TrimPrefix(boothook, shellcheckLine))
	}
	return len(text) == 0 || includeStub.Match(text) || isIgnitionStub(text)
}

func isIgnitionStub(text []byte) bool {
	var stub struct {
		Ignition struct {
			Version  string
			Security json.RawMessage
			Config   struct {
				Replace struct {
					Source                    string
					Verification, HTTPHeaders json.RawMessage
				}
			}
		}
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	return json.Valid(text) && decoder.Decode(&stub) == nil && fetchedURL.MatchString(stub.Ignition.Config.Replace.Source)
}
