package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestBootstrapsForLaunches(t *testing.T) {
	bootstrap := func(spec string) string {
		return sample + "---\n{apiVersion: credbroker.io/v1, kind: Bootstrap, metadata: {name: fleet}, spec: {" + spec + "}}\n"
	}
	for text, want := range map[string]string{
		sample + "  bootstrap: fleet\n":                 "<nil>",
		sample + "  bootstrap: A/b\n":                   "spec.bootstrap: ",
		bootstrap(""):                                   "<nil>",
		bootstrap("ifCannotStage: Refuse"):              "<nil>",
		bootstrap("ifCannotStage: PassThrough"):         "<nil>",
		bootstrap("ifCannotStage: passthrough"):         "spec.ifCannotStage: must be Refuse or PassThrough",
		bootstrap("secrets: [{namespace: a, name: b}]"): "spec.callers: ",
	} {
		if _, err := load(t, text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s\ngot %v, want %s", text, err, want)
		}
	}
}

func TestOnlyPassThroughIsWarnedOf(t *testing.T) {
	for choice, want := range map[string]int{"": 0, Refuse: 0, PassThrough: 1} {
		var report Report
		(&Bootstrap{Spec: BootstrapSpec{IfCannotStage: choice}}).check(&report)
		if got := report.Warnings(); len(got) != want {
			t.Errorf("%q: got %v", choice, got)
		}
	}
}

func TestTemplateNamesABootstrap(t *testing.T) {
	for text, want := range map[string]string{"fleet": "fleet", "boot-$(name)": "boot-cluster-a"} {
		var report Report
		template := loadTemplate(t, sampleProvider, sampleProvider+"\n    bootstrap: "+text)
		set := template.Yield(secretWith("cluster-a", nil), &report)
		if report.Err() != nil || set.Credentials[0].Spec.Bootstrap != want {
			t.Errorf("%s: got %+v, %v", text, set.Credentials, report.Err())
		}
	}
}
