//go:build aeron

package aeron

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// smallSegments keeps the case that fills three segments short.
var smallSegments = []string{"--segment-size", "1MiB"}

func startCluster(t testing.TB, members int, flags ...string) *harness.Cluster {
	t.Helper()
	return harness.New(t, harness.Options{Members: members, Flags: flags, Aeron: true})
}

// startSecuredCluster returns three members with TLS, and an admin's token for their Aeron doors.
func startSecuredCluster(t *testing.T) (c *harness.Cluster, token string) {
	t.Helper()
	dir := t.TempDir()
	path := func(name string) string { return filepath.Join(dir, name) }
	certs := func(arguments ...string) {
		result := harness.Run(t, "", slices.Concat([]string{"certs"}, arguments, []string{"--dir", dir})...)
		if result.Code != 0 {
			t.Fatalf("certs %q: %s", arguments, result.Stderr)
		}
	}
	read := func(name string) string {
		text, err := os.ReadFile(path(name))
		harness.Must(t, err)
		return strings.TrimSpace(string(text))
	}
	certs("init")
	certs("token", "ops", "--role", "admin")
	certs("token", "engine", "--role", "admin", "--aeron")

	trusted := &tls.Config{RootCAs: x509.NewCertPool()}
	trusted.RootCAs.AppendCertsFromPEM([]byte(read("ca.crt")))
	options := client.Options{TLS: trusted, Token: read("ops.token")}
	c = harness.New(t, harness.Options{Flags: smallSegments, Aeron: true, Unstarted: true, Client: options})
	for _, m := range c.Members {
		certs("member", m.Name, c.Host)
		m.Flags = append(m.Flags, "--tls-ca", path("ca.crt"), "--tokens", path("tokens"),
			"--tls-cert", path(m.Name+".crt"), "--tls-key", path(m.Name+".key"))
	}
	harness.Start(c.Members...)
	c.WaitHealthy()
	return c, read("engine.token")
}
