//go:build linux

package chaos

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
	"github.com/tapedeck/tapedeck/transport"
)

var crashed = regexp.MustCompile(`(?m)^(panic: |fatal error: |WARNING: DATA RACE).*`)

// node is a member and the state of the faults on it.
type node struct {
	*harness.Member
	site *site
	disk *harness.Disk // nil without the right to mount
	// credentials are the flags that secure it.
	credentials []string
	// expendable members, a minority, are the only ones whose synced data is ever damaged or lost.
	expendable bool
	// taken is set while a fault has the process or its disk, and answers for its exits.
	taken bool
	// leaving is set once another member is to replace it.
	leaving bool
	// mayExit is a process whose writes have failed. It is started again if it gives up.
	mayExit *harness.Process
	backup  backup
	// freeDisk ends the latest stall of its disk, during which it cannot be killed.
	freeDisk func()
}

func (r *round) adopt(s *site, m *harness.Member) *node {
	n := &node{Member: m, site: s, freeDisk: func() {}}
	if mayMount() {
		n.disk = m.MountDisk()
	}
	m.Env = append(m.Env, clockVariable+"="+n.clockFile())
	m.Env = append(m.Env, s.store.Env()...)
	source := harness.Host(r.t)
	m.Env = append(m.Env, sourceVariable+"="+source)
	s.cluster.NameSource(source, m.Name)
	s.other.cluster.NameSource(source, otherSite)
	if authority := r.keys.Authority; authority != nil {
		files := authority.Member(n.String(), s.cluster.Host)
		n.credentials = []string{
			"--tls-ca", files.CA, "--tls-cert", files.Cert, "--tls-key", files.Key, "--tokens", authority.TokensFile(),
			"--source-tls-ca", files.CA, "--source-token-file", r.keys.SourceTokenFile,
		}
		m.Flags = append(m.Flags, n.credentials...)
	}
	s.nodes = append(s.nodes, n)
	return n
}

func (n *node) String() string { return n.site.name + "-" + n.Name }

func (n *node) clockFile() string { return n.RunDir + ".clock" }

// segments lists the member's segment files, each recording's in order.
func (n *node) segments() []string {
	paths, _ := filepath.Glob(filepath.Join(n.DataDir, "recordings/*/*.seg")) // the pattern is sound
	return paths
}

// syncDisk makes the test's own writes outlast a power loss.
func (n *node) syncDisk() {
	if n.disk != nil {
		n.disk.Sync()
	}
}

// revive starts a member if it is down, and does not wait for it.
func (n *node) revive() {
	if !n.Running() {
		n.Kill() // closes its proxy
		n.Spawn()
	}
}

// supervise fails the round if a member has exited with no fault to account for it.
func (r *round) supervise() {
	for _, n := range slices.Concat(r.present(), r.other.present()) {
		switch {
		case n.taken || n.Running():
		case n.mayExit == n.Process(), n.lackedRoomAfterLoss():
			n.revive()
		case !n.leaving:
			r.t.Fatalf("%s exited by itself: %s", n, n.lastWords())
		}
	}
	for _, s := range r.sites() {
		s.finishChange(r.active)
	}
}

// lastWords is the last line from a member that has exited.
func (n *node) lastWords() string {
	lines := strings.Split(strings.TrimSpace(n.Process().Stderr()), "\n")
	return lines[len(lines)-1]
}

// lackedRoomAfterLoss reports whether a member has refused to run because it could make no file, either to take its
// seat with a directory that is new or a backup, or to keep the remains of acknowledged messages.
func (n *node) lackedRoomAfterLoss() bool {
	said := n.lastWords()
	mayLackItsSeat := n.expendable && n.site.change != nil
	hadCause := mayLackItsSeat || strings.Contains(said, "set aside the end of")
	return hadCause && strings.Contains(said, syscall.ENOSPC.Error())
}

// losePower ends with the member down, and its disk as the power loss left it.
func (r *round) losePower(n *node) {
	n.Kill()
	if n.disk != nil {
		n.disk.Fail()
		n.disk.Remount()
		r.must(os.RemoveAll(n.RunDir))
	} else if n.hasCatalog() {
		n.PowerLoss(workload.Pick(r.random, []harness.Loss{harness.DropUnsynced, harness.ZeroUnsynced}))
	}
}

// hasCatalog is false for a newcomer that was killed before it wrote one.
func (n *node) hasCatalog() bool {
	_, err := os.Stat(filepath.Join(n.DataDir, "recordings"))
	return err == nil && n.ID() != ""
}

// goroutines returns the member's stacks, if it answers.
func (n *node) goroutines(root client.Options) []byte {
	if !n.Running() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "/debug/pprof/goroutine?debug=2", nil) // it is sound
	dialer := &transport.Dialer{TLS: root.TLS, Token: root.Token}
	defer dialer.CloseIdle()
	response, err := dialer.Do(transport.Target{Address: n.Listen}, request)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	stacks, _ := io.ReadAll(response.Body)
	return stacks
}
