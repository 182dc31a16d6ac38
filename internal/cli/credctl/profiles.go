package credctl

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/credbroker/credbroker/internal/providers/profiles"
)

// A shippedProfile is one cloud's profile, as JSON has it.
type shippedProfile struct {
	Cloud      string   `json:"cloud"`
	Profile    string   `json:"profile"`
	Operations []string `json:"operations"`
}

func profilesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "profiles [CLOUD [PROFILE]]",
		Short: "Show the operations that each profile allows, with no broker",
		Long: `Show the operations that each profile allows, as this version of credctl has them.
With no CLOUD, the table only counts them. A Credential can add more in spec.addToProfiles.`,
		Example: "  credctl profiles\n  credctl profiles aws csi\n  credctl profiles hetzner -o json",
		Args:    checkProfileArgs,
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			return profileChoices(len(args)), cobra.ShellCompDirectiveNoFileComp
		},
	}
	out := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		chosen := chooseProfiles(args)
		if out.is("json") {
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(map[string][]shippedProfile{"profiles": chosen})
		}
		if len(args) == 0 {
			t := table{{"CLOUD", "PROFILE", "OPERATIONS"}}
			for _, p := range chosen {
				t.row(p.Cloud, p.Profile, strconv.Itoa(len(p.Operations)))
			}
			return t.print(cmd)
		}
		t := table{{"PROFILE", "OPERATION"}}
		for _, p := range chosen {
			for _, operation := range p.Operations {
				t.row(p.Profile, operation)
			}
		}
		return t.print(cmd)
	}
	return cmd
}

// profileChoices returns what the argument at a position may be.
func profileChoices(position int) []string {
	switch position {
	case 0:
		return profiles.Clouds()
	case 1:
		return profiles.Names()
	}
	return nil
}

func checkProfileArgs(_ *cobra.Command, args []string) error {
	if len(args) > 2 {
		return errors.New("give at most a cloud and a profile")
	}
	for i, arg := range args {
		if choices := profileChoices(i); !slices.Contains(choices, arg) {
			return fmt.Errorf("%.63q is not known; choose one of %s", arg, strings.Join(choices, ", "))
		}
	}
	return nil
}

func chooseProfiles(args []string) (chosen []shippedProfile) {
	for _, cloud := range profiles.Clouds() {
		for _, name := range profiles.Names() {
			if slices.Equal(args, []string{cloud, name}[:len(args)]) {
				chosen = append(chosen, shippedProfile{cloud, name, profiles.Patterns(cloud, name)})
			}
		}
	}
	return chosen
}
