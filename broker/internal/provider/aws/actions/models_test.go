//go:build e2e

package actions

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "write services.txt and routes.txt from botocore's models")

// routed are the models whose routes the broker knows.
var routed = []string{"efs", "eks", "route53", "s3"}

// unrouted are four old names, and two calls that only other hosts serve.
var unrouted = list{
	"s3:GetBucketLifecycle", "s3:PutBucketLifecycle", "s3:GetBucketNotification", "s3:PutBucketNotification",
	"s3:ListDirectoryBuckets", "s3:WriteGetObjectResponse",
}

type metadata struct {
	EndpointPrefix, SigningName, Protocol string
	Protocols                             []string
	AWSQueryCompatible                    *struct{}
}

func (m metadata) name() string { return cmp.Or(m.SigningName, m.EndpointPrefix) }

type reference struct{ Shape, Location, LocationName string }

type model struct {
	Metadata   metadata
	Operations map[string]struct {
		HTTP          struct{ Method, RequestURI string }
		Input, Output reference
	}
	Shapes map[string]struct {
		Type          string
		Required      []string
		Members       map[string]reference
		Member, Value reference
	}
}

// modelFiles returns the path of each API's newest model, by the API's name in botocore.
func modelFiles(t *testing.T) map[string]string {
	t.Helper()
	pattern := filepath.Join(os.Getenv("E2E_PEERS"), "../lib/python3.??/site-packages/botocore/data/*/*/service-2.json")
	paths, _ := filepath.Glob(pattern)
	if len(paths) == 0 {
		t.Fatal("botocore's models are missing; run 'make e2e'")
	}
	files := map[string]string{}
	for _, path := range paths {
		files[filepath.Base(filepath.Dir(filepath.Dir(path)))] = path
	}
	return files
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func readModel(t *testing.T, path string) (m model) {
	t.Helper()
	if err := json.Unmarshal(readFile(t, path), &m); err != nil {
		t.Fatal(path, err)
	}
	return m
}

// readMetadata decodes only the head of a model.
func readMetadata(t *testing.T, path string) (m metadata) {
	t.Helper()
	_, rest, _ := bytes.Cut(readFile(t, path), []byte(`"metadata":`))
	if err := json.NewDecoder(bytes.NewReader(rest)).Decode(&m); err != nil {
		t.Fatal(path, err)
	}
	return m
}

// serviceRows returns the rows of services.txt, as the models have them.
func serviceRows(t *testing.T) []string {
	t.Helper()
	kinds := map[string]protocol{
		"query": queryProtocol, "ec2": queryProtocol, "json": jsonProtocol, "smithy-rpc-v2-cbor": cborProtocol,
		"rest-json": restProtocol, "rest-xml": restProtocol,
	}
	protocols, hosts, taken := map[string][]string{}, map[string][]string{}, map[string]bool{}
	files := modelFiles(t)
	for _, api := range slices.Sorted(maps.Keys(files)) {
		if api == "s3control" { // It is signed as S3, and would be read by S3's routes.
			continue
		}
		m := readMetadata(t, files[api])
		name := m.name()
		for _, p := range append(m.Protocols, m.Protocol) {
			protocols[name] = append(protocols[name], string(kinds[p]))
		}
		if m.AWSQueryCompatible != nil {
			protocols[name] = append(protocols[name], string(queryProtocol))
		}
		if !taken[m.EndpointPrefix] {
			hosts[name] = append(hosts[name], m.EndpointPrefix)
			taken[m.EndpointPrefix] = true
		}
	}
	var out []string
	for _, name := range slices.Sorted(maps.Keys(protocols)) {
		if !taken[name] { // Dual-stack hosts often have the signing name.
			hosts[name] = append(hosts[name], name)
		}
		slices.Sort(protocols[name])
		slices.Sort(hosts[name])
		out = append(out,
			name+" "+strings.Join(slices.Compact(protocols[name]), ",")+" "+strings.Join(hosts[name], " "))
	}
	return out
}

// routeRows returns the rows of routes.txt, as the models have them.
func routeRows(t *testing.T) []string {
	t.Helper()
	greedy, label := regexp.MustCompile(`\{\w+\+\}`), regexp.MustCompile(`\{\w+\}`)
	files := modelFiles(t)
	var out []string
	for _, api := range routed {
		m := readModel(t, files[api])
		for name, operation := range m.Operations {
			action := m.Metadata.name() + ":" + name
			if unrouted.has(action) {
				continue
			}
			path, query, _ := strings.Cut(operation.HTTP.RequestURI, "?")
			path = label.ReplaceAllString(greedy.ReplaceAllString(path, "**"), "*")
			var words []string
			for _, parameter := range strings.FieldsFunc(query, func(r rune) bool { return r == '&' }) {
				words = append(words, "?"+parameter)
			}
			input := m.Shapes[operation.Input.Shape]
			for memberName, member := range input.Members {
				switch required := slices.Contains(input.Required, memberName); {
				case member.Location == "querystring" && required:
					words = append(words, "?"+member.LocationName)
				case member.Location == "querystring":
					words = append(words, member.LocationName)
				case member.Location == "header" && required:
					words = append(words, "@"+strings.ToLower(member.LocationName))
				}
			}
			slices.Sort(words)
			out = append(out, strings.Join(append([]string{action, operation.HTTP.Method, path}, words...), " "))
		}
	}
	slices.Sort(out)
	return out
}

// rewrite replaces a table's rows, and keeps its comments.
func rewrite(t *testing.T, file string, rows []string) {
	t.Helper()
	var text strings.Builder
	for line := range strings.Lines(string(readFile(t, file))) {
		if strings.HasPrefix(line, "#") {
			text.WriteString(line)
		}
	}
	text.WriteString(strings.Join(rows, "\n") + "\n")
	if err := os.WriteFile(file, []byte(text.String()), 0o600); err != nil {
		t.Fatal(err)
	}
}

// Newer models may add services and actions, which the broker refuses. They must not contradict the tables.
func TestModelsAgreeWithTheTables(t *testing.T) {
	if *update {
		rewrite(t, "services.txt", serviceRows(t))
		rewrite(t, "routes.txt", routeRows(t))
		return
	}
	agreed := 0
	for _, row := range rows(strings.Join(serviceRows(t), "\n")) {
		for _, host := range row[2:] {
			at, err := locate(request(t, http.MethodPost, "https://"+host+".eu-west-1.amazonaws.com/", ""))
			switch {
			case err != nil:
				t.Logf("%s is not known", host)
			case at.service.name == row[0] && at.region == "eu-west-1":
				agreed++
			case services().byHost[host] != nil:
				t.Errorf("%s is taken for %s in %q, but is signed as %s", host, at.service.name, at.region, row[0])
			}
		}
	}
	for _, row := range rows(strings.Join(routeRows(t), "\n")) {
		r := parseRoute(row)
		name, _, _ := strings.Cut(r.action, ":")
		url := fmt.Sprintf("https://%s.eu-west-1.amazonaws.com%s?%s",
			name, strings.NewReplacer("**", "a/b", "*", "x").Replace(row[2]), strings.Join(r.required, "&"))
		sample := request(t, r.method, url, "")
		for _, header := range r.headers {
			sample.Header.Set(header, "x")
		}
		call, _ := guard(t, role).Check(sample)
		if call.Name == r.action {
			agreed++
		} else if call.Name != "" || strings.Contains(routesTable, r.action+" ") {
			t.Errorf("%s is named %q; run this test with -update", r.action, call.Name)
		}
	}
	if agreed < 600 {
		t.Errorf("only %d hosts and routes were recognized", agreed)
	}
}

// holds reports whether a shape has, at any depth, a member whose name matches.
func (m model) holds(shape string, name *regexp.Regexp, seen map[string]bool) bool {
	if shape == "" || seen[shape] {
		return false
	}
	seen[shape] = true
	s := m.Shapes[shape]
	for memberName, member := range s.Members {
		if name.MatchString(memberName) || m.holds(member.Shape, name, seen) {
			return true
		}
	}
	return m.holds(s.Member.Shape, name, seen) || m.holds(s.Value.Shape, name, seen)
}

func TestModelsShowNoAWSKeyThatIsRelayed(t *testing.T) {
	secretKey := regexp.MustCompile(`^([sS]ecretAccessKey|SecretKey)$`)
	found := 0
	for _, path := range modelFiles(t) {
		text := readFile(t, path)
		if !bytes.Contains(text, []byte(`ecretAccessKey"`)) && !bytes.Contains(text, []byte(`"SecretKey"`)) {
			continue
		}
		m := readModel(t, path)
		service := services().byName[m.Metadata.name()]
		for name, operation := range m.Operations {
			if service == nil || !m.holds(operation.Output.Shape, secretKey, map[string]bool{}) {
				continue
			}
			found++
			if action := service.name + ":" + name; !isCredentialCall(action) {
				t.Errorf("the reply to %s has a secret key; add it to credentials.txt", action)
			}
		}
	}
	if found < 20 {
		t.Errorf("only %d calls with a secret key were found", found)
	}
}

func TestModelsHaveNoLaunchThatIsNotJudged(t *testing.T) {
	machine := regexp.MustCompile(`^(MetadataOptions|IamInstanceProfile)$`)
	// These describe no new machine, or are refused for naming a launch template.
	others := list{"ec2:*IamInstanceProfile*", "ec2:ModifyFleet"}
	files := modelFiles(t)
	found := 0
	for _, api := range []string{"ec2", "autoscaling"} {
		m := readModel(t, files[api])
		for name, operation := range m.Operations {
			if !m.holds(operation.Input.Shape, machine, map[string]bool{}) {
				continue
			}
			found++
			action := api + ":" + name
			_, isLaunch := launches[strings.ToLower(action)]
			if !isLaunch && !slices.Concat(optionless, fromTemplates, others).has(action) {
				t.Errorf("%s describes a machine; add it to launches or optionless", action)
			}
		}
	}
	if found < 10 {
		t.Errorf("only %d calls that describe a machine were found", found)
	}
}
