//go:build linux

package chaos

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

var crashed = regexp.MustCompile(`(?m)^(panic: |fatal error: |WARNING: DATA RACE).*`)

// node is a member and the state of the faults on it.
type node struct {
	*harness.Member
	disk *harness.Disk // nil without the right to mount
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

func (r *round) adopt(m *harness.Member) *node {
	n := &node{Member: m, freeDisk: func() {}}
	if mayMount() {
		n.disk = m.MountDisk()
	}
	m.Env = append(m.Env, clockVariable+"="+n.clockFile())
	m.Env = append(m.Env, r.store.Env()...)
	r.nodes = append(r.nodes, n)
	return n
}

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

// present lists the nodes that belong to the cluster.
func (r *round) present() []*node {
	return slices.DeleteFunc(slices.Clone(r.nodes), func(n *node) bool { return !slices.Contains(r.cluster.Members, n.Member) })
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
	for _, n := range r.present() {
		switch {
		case n.taken || n.Running():
		case n.mayExit == n.Process():
			n.revive()
		case !n.leaving:
			lines := strings.Split(strings.TrimSpace(n.Process().Stderr()), "\n")
			r.t.Fatalf("%s exited by itself: %s", n.Name, lines[len(lines)-1])
		}
	}
	r.finishChange()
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
func (n *node) goroutines() []byte {
	if !n.Running() {
		return nil
	}
	response, err := (&http.Client{Timeout: 2 * time.Second}).Get("http://" + n.Listen + "/debug/pprof/goroutine?debug=2")
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	stacks, _ := io.ReadAll(response.Body)
	return stacks
}
