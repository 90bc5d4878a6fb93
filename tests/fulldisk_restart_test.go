//go:build linux

package tests

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestAMemberRestartsAndPurgesOnADiskWithNoFreeBlock(t *testing.T) {
	t.Parallel()
	c := onSmallDisks(t, 1)
	m := c.Members[0]
	c.Producer(c.Record("yesterday", client.StartOptions{}), harness.Load{Size: 16 << 10}).Send(200)
	c.MustRun("", "stop", "yesterday")
	p := c.Producer(c.Record("orders", client.StartOptions{SyncLevel: 1}), harness.Load{}).Send(10)
	m.Kill()
	harness.Must(t, os.RemoveAll(m.RunDir)) // as a power loss does, which leaves a suspicion to be recorded
	fillDisk(t, m, 0)
	m.Flags = append(m.Flags, "--snapshot-every", "2")
	m.Start()
	c.Intact(p)

	operator, tries := c.Client(), 0
	harness.WaitFor(t, "a Raft snapshot to find no room", func() bool {
		tries++
		_ = os.WriteFile(fmt.Sprint(ballast(m), tries), make([]byte, 64<<10), 0o600) // takes whatever the member has freed
		_, err := operator.Rename(t.Context(), 1, fmt.Sprint("yesterday", tries))
		harness.Must(t, err)
		return strings.Contains(m.Log(), "was not compacted")
	})
	c.MustRun("", "purge", "1", "--yes")
	c.WaitHealthy()
	c.Intact(p.Send(10))
}
