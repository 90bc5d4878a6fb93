// Package tests holds the system tests: real clusterctl processes, sockets and files.
package tests

import (
	"testing"

	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
