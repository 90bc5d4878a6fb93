// Clusterctl runs, uses and operates a Tapedeck cluster.
package main

import (
	"os"

	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/cli"
)

func main() { os.Exit(cli.Main()) }
