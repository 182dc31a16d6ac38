package fakests

import (
	"encoding/json"
	"net/http"
	"strings"
	"time"
)

const maxInlinePolicies = 10_240

func isIAM(action string) bool { return strings.HasSuffix(action, "RolePolicy") }

func (s *STS) editPolicy(req request) *refusal {
	role, name, document := req.Form.Get("RoleName"), req.Form.Get("PolicyName"), req.Form.Get("PolicyDocument")
	s.mu.Lock()
	defer s.mu.Unlock()
	key := [2]string{role, name}
	switch {
	case !s.roles[req.signer.role].EditsPolicies:
		return refuse(http.StatusForbidden, "AccessDenied", "%s may not edit policies.", req.signer.arn)
	case req.Form.Get("Action") == "DeleteRolePolicy" && s.policies[key] == "":
		return refuse(http.StatusNotFound, "NoSuchEntity", "The role has no such policy.")
	case req.Form.Get("Action") == "DeleteRolePolicy":
		delete(s.policies, key)
		return nil
	case !json.Valid([]byte(document)) || !nameForm.MatchString(name):
		return refuse(http.StatusBadRequest, "MalformedPolicyDocument", "The policy is not JSON, or has a bad name.")
	}
	size := len(document)
	for other, text := range s.policies {
		if other[0] == role && other != key {
			size += len(text)
		}
	}
	if size > maxInlinePolicies {
		return refuse(http.StatusConflict, "LimitExceeded", "The role's inline policies would be over %d characters.",
			maxInlinePolicies)
	}
	s.put(key, document)
	return nil
}

func (s *STS) put(key [2]string, document string) {
	if s.policies == nil {
		s.policies = map[[2]string]string{}
	}
	s.policies[key] = document
}

// PutPolicy gives a role, by its name, an inline policy.
func (s *STS) PutPolicy(role, name, document string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.put([2]string{role, name}, document)
}

// Policies returns the inline policies of a role, by its name.
func (s *STS) Policies(role string) (documents []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, document := range s.policies {
		if key[0] == role {
			documents = append(documents, document)
		}
	}
	return documents
}

// Session returns a session's aws:userid and aws:TokenIssueTime.
func (s *STS) Session(keyID string) (userID string, issued time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.principals[keyID].userID, s.principals[keyID].issued
}
