package config

import (
	"fmt"
	"strings"
	"testing"
)

// setOf returns the documents of one kind that are numbered from first up to end.
func setOf(kind string, first, end int) *Set {
	var s Set
	for i := first; i < end; i++ {
		at := Origin{Kind: kind, Name: fmt.Sprintf("d%07d", i)}
		switch kind {
		case "Issuer":
			s.Issuers = append(s.Issuers, &Issuer{Origin: at, Spec: IssuerSpec{JWT: &JWTIssuer{Issuer: at.Name}}})
		case "Credential":
			s.Credentials = append(s.Credentials, &Credential{Origin: at})
		case "Operator":
			s.Operators = append(s.Operators, &Operator{Origin: at})
		case "Bootstrap":
			s.Bootstraps = append(s.Bootstraps, &Bootstrap{Origin: at})
		}
	}
	return &s
}

func TestEveryKindHasALimit(t *testing.T) {
	for kind, limit := range map[string]int{"Issuer": 10_000, "Credential": 200_000, "Operator": 200_000, "Bootstrap": 200_000} {
		var last, past, files Report
		setOf(kind, 0, limit-1).Admit(setOf(kind, limit-1, limit), &last)
		setOf(kind, 0, limit).Admit(setOf(kind, limit, limit+1), &past)
		if last.Err() != nil || !strings.Contains(fmt.Sprint(past.Err()), fmt.Sprintf("limit of %d %ss", limit, kind)) {
			t.Errorf("the last %s that fits gets %v, and the next gets %v", kind, last.Err(), past.Err())
		}

		setOf(kind, 0, limit+1).check("config", &files)
		if !strings.Contains(fmt.Sprint(files.Err()), fmt.Sprintf("more %ss than the limit of %d", kind, limit)) {
			t.Errorf("too many %ss in files get %v", kind, files.Err())
		}
	}
}
