package tests

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestReplicationFromASecuredSourceUsesTheMembersOwnCredentials(t *testing.T) {
	t.Parallel()
	source, certs := securedCluster(t, 1)
	certs.run("token", "backup", "--role", "read")
	certs.write("shown.token", strings.Repeat("x", 40))
	backup := harness.New(t, harness.Options{Members: 1, Flags: []string{"--source-tls-ca", certs.path("ca.crt"), "--source-token-file", certs.path("shown.token")}})
	harness.Start(source.Members...)
	source.Producer(source.Record("orders", client.StartOptions{}), harness.Load{}).Send(10)

	here, options := backup.Client(), client.ReplicateOptions{Source: source.Addresses(), Channel: "orders", Follow: true}
	isRefused(here.Replicate(t.Context(), options))(t, client.ErrInvalid, "source_ settings")
	withoutCA := harness.New(t, harness.Options{Members: 1}).Client()
	isRefused(withoutCA.Replicate(t.Context(), options))(t, client.ErrInvalid, "source_ settings")
	secret := strings.TrimSpace(certs.read("backup.token"))
	certs.write("shown.token", secret)
	awaitCopy(t, here, succeeds(here.Replicate(t.Context(), options))(t).ID, "the copy", func(r client.Recording) bool { return r.End == 10 })

	shown := backup.MustRun("", "status", "--json") + backup.Members[0].Log()
	backup.Members[0].Stop()
	harness.Must(t, filepath.WalkDir(backup.Members[0].DataDir, func(path string, entry os.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			shown += string(succeeds(os.ReadFile(path))(t))
		}
		return err
	}))
	if strings.Contains(shown, secret) {
		t.Error("the token is in the status, the log or the data directory")
	}
}
