package brokertest

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// An Access is a call to AWS, as IAM sees it.
type Access struct {
	Action, Resource string
	// Keys are the condition keys that the request has.
	Keys map[string]string
}

// BySession returns a call to EC2 by a session.
func BySession(userID string, issued time.Time) Access {
	return Access{Action: "ec2:DescribeInstances", Resource: "*", Keys: map[string]string{
		"aws:userid": userID, "aws:TokenIssueTime": issued.UTC().Format(time.RFC3339Nano),
	}}
}

type values []string

func (v *values) UnmarshalJSON(text []byte) error {
	if text[0] != '[' {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, (*[]string)(v))
}

func (v values) match(text string) bool {
	return slices.ContainsFunc(v, func(glob string) bool {
		pattern := strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(glob))
		return regexp.MustCompile("^" + pattern + "$").MatchString(text)
	})
}

// Evaluate applies IAM's documented logic to one policy. It returns "Deny",
// "Allow", or "" if no statement applies. It is a model of IAM, not IAM.
func Evaluate(tb testing.TB, policy string, a Access) (effect string) {
	tb.Helper()
	var parsed struct {
		Statement []struct {
			Effect                                   string
			Action, NotAction, Resource, NotResource values
			Condition                                map[string]map[string]values
		}
	}
	if err := json.Unmarshal([]byte(policy), &parsed); err != nil {
		tb.Fatalf("the policy %s: %v", policy, err)
	}
	for _, s := range parsed.Statement {
		applies := (s.Action.match(a.Action) || s.NotAction != nil && !s.NotAction.match(a.Action)) &&
			(s.Resource.match(a.Resource) || s.NotResource != nil && !s.NotResource.match(a.Resource))
		for operator, keys := range s.Condition {
			for key, wanted := range keys {
				value, present := a.Keys[key]
				applies = holds(operator, wanted, value, present) && applies
			}
		}
		if applies && effect != "Deny" {
			effect = s.Effect
		}
	}
	return effect
}

func holds(operator string, wanted values, value string, present bool) bool {
	switch operator {
	case "StringEquals":
		return present && slices.Contains(wanted, value)
	case "StringNotEquals":
		return !present || !slices.Contains(wanted, value)
	case "StringLike":
		return present && wanted.match(value)
	case "DateLessThan":
		have, haveErr := time.Parse(time.RFC3339, value)
		limit, limitErr := time.Parse(time.RFC3339, wanted[0])
		return haveErr == nil && limitErr == nil && have.Before(limit)
	case "BoolIfExists":
		return !present || slices.Contains(wanted, value)
	case "NotIpAddress":
		return !present || !slices.ContainsFunc(wanted, func(text string) bool {
			prefix, err := netip.ParsePrefix(text)
			return text == value || err == nil && prefix.Contains(netip.MustParseAddr(value))
		})
	case "NumericGreaterThan":
		have, _ := strconv.Atoi(value)
		limit, _ := strconv.Atoi(wanted[0])
		return present && have > limit
	default:
		panic(fmt.Sprintf("the model has no condition %q", operator))
	}
}
