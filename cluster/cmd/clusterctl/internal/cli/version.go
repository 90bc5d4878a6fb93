package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster"
)

func init() { register("", versionCommand) }

func versionCommand(a *app) *cobra.Command {
	type build struct {
		Version  string `json:"version"`
		Go       string `json:"go"`
		Platform string `json:"platform"`
	}
	return &cobra.Command{
		Use: "version", Args: arguments, Short: "Print this binary's version",
		RunE: func(*cobra.Command, []string) error {
			b := build{cluster.Version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return report(a, b, func(p page) { p.linef("clusterctl %s (%s, %s)", b.Version, b.Go, b.Platform) })
		},
	}
}
