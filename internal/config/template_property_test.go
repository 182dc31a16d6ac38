package config

import (
	"encoding/json"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/text/printable"
)

// hostileTemplate has the name, a label and an annotation in every kind of place.
func hostileTemplate(tb testing.TB) *Template {
	tb.Helper()
	return loadTemplate(tb,
		"tenant: $(name)", `rules: [{actions: ["ec2:Describe*"]}]`,
		sampleSubject, `system:serviceaccount:shoot--$(labels.a)--*:$(name)"}
      - {issuer: platform, subject: "spiffe://platform.test/$(annotations.b)/mc`,
		sampleEndpoint, `"https://$(labels.a).cloud.test/v1/$(annotations.b)", "https://cloud.test/$(name)"`,
		sampleProvider, `aws:
      roleARN: arn:aws:iam::111122223333:role/$(annotations.b)
      policy: {Statement: [{Effect: Allow, Action: "s3:Get$(labels.a)", Resource: "arn:aws:s3:::$(annotations.b)/*"}]}`)
}

// skeleton keeps the characters of a text that give it structure in any field.
func skeleton(text string) string { return regexpOfLiterals.ReplaceAllString(text, "") }

var regexpOfLiterals = regexp.MustCompile(`[A-Za-z0-9_.-]+`)

// checkNothingWidens compares a yield with that of a harmless Secret, and reports whether there was one.
func checkNothingWidens(t *testing.T, template *Template, name, label, annotation string) bool {
	t.Helper()
	secret := SecretMeta{
		Namespace: "roots", Name: "cluster-" + name,
		Labels: map[string]string{"a": label}, Annotations: map[string]string{"b": annotation},
	}
	var report Report
	set := template.Yield(secret, &report)
	for _, p := range report.All() {
		if !printable.Is(p.Message) || !printable.Is(p.String()) {
			t.Fatalf("%q: a message has an invisible character: %q", secret, p.Message)
		}
	}
	if (report.Err() == nil) != (len(set.Credentials) == 1) {
		t.Fatalf("%q: %d Credentials with the error %v", secret, len(set.Credentials), report.Err())
	}
	if report.Err() != nil {
		return false
	}
	c := set.Credentials[0]
	got, _ := json.Marshal(c.Spec)
	harmless, _ := json.Marshal(template.example.Spec)
	if skeleton(string(got)) != skeleton(string(harmless)) {
		t.Fatalf("%q changed the document's structure:\n%s", secret, got)
	}
	if want := "system:serviceaccount:shoot--" + label + "--*:cluster-" + name; c.Spec.Callers[0].Subject != want {
		t.Fatalf("the subject is %q, want %q", c.Spec.Callers[0].Subject, want)
	}
	own, shared := c.Endpoints[0], c.Endpoints[1]
	host := strings.Split(own.Host(), ".")
	if !slices.Equal(host[1:], []string{"cloud", "test"}) || own.Origin() != "https://"+own.Host() ||
		!slices.Equal(splitPath(own.Path()), []string{"v1", annotation}) || strings.Trim(annotation, ".") == "" ||
		shared.String() != "https://cloud.test/cluster-"+name {
		t.Fatalf("%q yields the endpoints %v", secret, c.Endpoints)
	}
	return true
}

var hostilePieces = []string{
	"*", "**", "?", ":", "/", ".", "..", "-", "--", "_", "@", "#", "%2f", "\\", ":8443", "://", ",", "=", " ", "\n", "\x00",
	"\x1b[0m", "\u202e", "\u3002", "\uff0f", "\u212a", "\xff", `"`, `","x":"`, "'", "}", "]", "\n  from: {ambient: {}}", "$(name)",
	"$(", ")", "${aws:username}", "tenant.test", "A",
}

func hostileValue(random *rand.Rand) string {
	var value strings.Builder
	for range 1 + random.IntN(4) {
		if random.IntN(4) == 0 {
			value.WriteString(hostilePieces[random.IntN(len(hostilePieces))])
		} else {
			value.WriteString([]string{"a", "b", "1"}[random.IntN(3)])
		}
	}
	return value.String()
}

func TestNoValueWidensASubjectOrAnEndpoint(t *testing.T) {
	template := hostileTemplate(t)
	for _, piece := range hostilePieces {
		for _, value := range []string{piece, "a" + piece, piece + "a", "a" + piece + "a"} {
			checkNothingWidens(t, template, value, "a", "a")
			checkNothingWidens(t, template, "a", value, "a")
			checkNothingWidens(t, template, "a", "a", value)
		}
	}
	const rounds = 3000
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // The seed makes a failure repeat.
	yielded := 0
	for range rounds {
		if checkNothingWidens(t, template, hostileValue(random), hostileValue(random), hostileValue(random)) {
			yielded++
		}
	}
	if yielded < rounds/20 || yielded > rounds/2 {
		t.Errorf("%d of %d Secrets yielded, so the test says little", yielded, rounds)
	}
}

func FuzzYield(f *testing.F) {
	template := hostileTemplate(f)
	f.Add("a", "b", "c")
	f.Add("a.b", "a--b", "a/../b")
	f.Fuzz(func(t *testing.T, name, label, annotation string) {
		checkNothingWidens(t, template, name, label, annotation)
	})
}

// allTexts returns every text of up to n of these characters, the empty one first.
func allTexts(characters string, n int) []string {
	texts := []string{""}
	for i := 0; len(texts[i]) < n; i++ {
		for _, c := range characters {
			texts = append(texts, texts[i]+string(c))
		}
	}
	return texts
}

// It tries every short value, and every short text in place of the wildcard.
func TestNoSubjectIsListedForTwoTenants(t *testing.T) {
	values, fillings := allTexts("a-", 5), allTexts("a-", 5)
	for _, pattern := range []string{
		"shoot--$(labels.x)--*", "$(labels.x)-*", "*--$(labels.x)", "$(labels.x)a-a*", "*a-a$(labels.x)", "$(name)-*",
		"$(labels.x)--$(labels.y)", "$(labels.x)-$(labels.y)--*", "$(labels.x)--*-$(labels.y)", "*-$(labels.x)--$(labels.y)",
	} {
		template := loadTemplate(t, sampleSubject, pattern)
		seconds := []string{""}
		if strings.Contains(pattern, "labels.y") {
			seconds = values
		}
		owners := map[string][2]string{}
		for _, x := range values {
			for _, y := range seconds {
				set := template.Yield(secretWith("cluster-"+x, map[string]string{"x": x, "y": y}), &Report{})
				if len(set.Credentials) == 0 {
					continue
				}
				for _, filling := range fillings {
					subject := strings.Replace(set.Credentials[0].Spec.Callers[0].Subject, "*", filling, 1)
					if owner, isTaken := owners[subject]; isTaken && owner != [2]string{x, y} {
						t.Fatalf("%s lists %s both for %q and for %q", pattern, subject, owner, [2]string{x, y})
					}
					owners[subject] = [2]string{x, y}
				}
			}
		}
		if len(owners) < 20 {
			t.Errorf("%s yielded only %d subjects", pattern, len(owners))
		}
	}
}
