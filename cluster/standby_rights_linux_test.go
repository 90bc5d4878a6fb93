package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
)

// securedSite has a CA of its own. What it shows to the other site lies in a folder that a test fills.
type securedSite struct {
	*teams
	forSource access.Files
}

func newSecuredSite(t *testing.T) securedSite {
	dir := t.TempDir()
	s := securedSite{forSource: access.Folder(dir).Files("source")}
	// Any sound files will do for the start, since they are read again at each use.
	stranger, nextYear := access.Folder(t.TempDir()), time.Now().AddDate(1, 0, 0)
	must(stranger.Init(nextYear))
	s.getCredential(stranger, access.Admin)
	s.teams = newTeams(t, 1, func(c *Config) {
		c.SourceTLSCA, c.SourceTLSCert, c.SourceTLSKey = s.forSource.CA, s.forSource.Cert, s.forSource.Key
	})
	return s
}

func (s securedSite) getCredential(from access.Folder, role access.Role) {
	name := fmt.Sprint("site-", filepath.Base(filepath.Dir(s.forSource.CA)), "-", role)
	must(from.Issue(access.Caller{Name: name, Role: role}, nil, time.Now().AddDate(1, 0, 0)))
	issued := from.Files(name)
	for to, path := range map[string]string{
		s.forSource.CA: issued.CA, s.forSource.Cert: issued.Cert, s.forSource.Key: issued.Key,
	} {
		must(0, os.WriteFile(to, must(os.ReadFile(path)), 0o600))
	}
}

func (r *rig) refusedSaying(what string, err, want error, saying string) {
	r.Helper()
	if !errors.Is(err, want) || !strings.Contains(err.Error(), saying) {
		r.Fatalf("%s: got %v, want %v with %q", what, err, want, saying)
	}
}

func TestASwitchThatWouldLeaveNoStandbyIsRefusedBeforeTheFence(t *testing.T) {
	t.Parallel()
	primary, standby := newSecuredSite(t), newSecuredSite(t)
	ctx := primary.ctx
	orders := must(primary.client.Start(ctx, "orders", 1, client.StartOptions{})).ID
	options := client.StandbyOptions{Source: []string{primary.nodes[0].config.Listen}}
	standby.getCredential(primary.certs, access.Read)
	standby.refusedSaying("a reader's credential", errOf(standby.client.StartStandby(ctx, options)), client.ErrInvalid, "admin")
	standby.getCredential(primary.certs, access.Admin)
	equal(standby.rig, "the delay", must(standby.client.StartStandby(ctx, options)).DelaySeconds, 3600)

	standby.refusedSaying("a switch", errOf(standby.client.Promote(ctx)), client.ErrConflict, "source_ settings")
	primary.ok(primary.client.AppendAt(ctx, orders, 0, []byte("still the primary")))

	primary.getCredential(standby.certs, access.Admin)
	equal(standby.rig, "the end", must(standby.client.Promote(ctx)).Ends[0].End, 1)
	primary.await("its new role", func() bool { return must(primary.client.Site(ctx)).State == client.StandbyLive })
}

func TestAStandbyNeedsFormatTwoOnBothSides(t *testing.T) {
	t.Parallel()
	old, current := newRig(t, 1, func(c *Config) { c.MaxFormat = catalog.Format1 }), newRig(t, 1)
	for standby, source := range map[*rig]*rig{old: current, current: old} {
		options := client.StandbyOptions{Source: []string{source.nodes[0].config.Listen}}
		err := errOf(standby.client.StartStandby(standby.ctx, options))
		standby.refusedSaying("a standby", err, client.ErrConflict, "upgrade every member")
	}
}
