package tests

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// limitFiles changes a running member's limit on open files.
func limitFiles(t *testing.T, m *harness.Member, files uint64) {
	t.Helper()
	var limit unix.Rlimit
	harness.Must(t, unix.Prlimit(m.Process().Pid(), unix.RLIMIT_NOFILE, nil, &limit))
	limit.Cur = files
	harness.Must(t, unix.Prlimit(m.Process().Pid(), unix.RLIMIT_NOFILE, &limit, nil))
}

func waitReportedShort(c *harness.Cluster, m *harness.Member) {
	c.WaitStatus(m.Name+" to be reported as short of descriptors", func(status client.Status) bool {
		return slices.ContainsFunc(status.Problems, func(problem string) bool {
			return strings.HasPrefix(problem, m.Name+" ") && strings.Contains(problem, "file descriptors")
		})
	})
}

// rolling is a producer that needs a new segment for every few messages.
func rolling(c *harness.Cluster, channel string, level client.SyncLevel) *harness.Producer {
	id := c.Record(channel, client.StartOptions{SegmentSize: 64 << 10, SyncLevel: level})
	return c.Producer(id, harness.Load{Size: 16 << 10}).Send(1)
}

func TestIdleSocketsCannotTakeAMembersDescriptors(t *testing.T) {
	t.Parallel()
	for name, lowerFirst := range map[string]bool{"over the limit": true, "before the limit is lowered": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t, harness.Options{})
			unsynced, synced := rolling(c, "orders", 0), rolling(c, "fills", 1)
			for _, m := range c.Members {
				if lowerFirst {
					limitFiles(t, m, 256)
				}
				for range 300 {
					dialRaw(t, "127.0.0.1", m)
				}
				limitFiles(t, m, 256)
			}
			unsynced.Send(40)
			synced.Send(40)
			for _, m := range c.Members {
				waitReportedShort(c, m)
			}
			c.Intact(unsynced)
			c.Intact(synced)
			c.Intact(rolling(c, "quotes", 0))
		})
	}
}

func TestStreamsBeyondTheFileLimitAreRefused(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	m, p := c.Members[0], rolling(c, "orders", 1)
	limitFiles(t, m, 256)
	// With the producer's, these are all that one host gets of the clients' 128 descriptors.
	for range 87 {
		dialRaw(t, "127.0.0.1", m).publisher(p.Recording)
	}
	status, body := dialRaw(t, "127.0.0.1", m).upgrade("/v1/streams/publish")
	if status != http.StatusTooManyRequests || !strings.Contains(body, "limit of 256 open files") {
		t.Errorf("one stream too many got %d %s", status, body)
	}
	dialRaw(t, "127.0.0.2", m).publisher(p.Recording)
	waitReportedShort(c, m)
	p.Send(40)

	// The streams now have more than the whole limit, and only the spare descriptors are left.
	limitFiles(t, m, 64)
	p.Send(40)
	waitReportedShort(c, m)
	if metrics := succeeds(webTry(http.MethodGet, m.Listen, "/metrics", ""))(t).body; !strings.Contains(metrics,
		"tapedeck_descriptor_shortages_total ") || strings.Contains(metrics, "tapedeck_descriptor_shortages_total 0") {
		t.Errorf("the shortage was not counted:\n%s", metrics)
	}
	limitFiles(t, m, 1024)
	c.Intact(p)
}

func TestAMemberWithNoDescriptorAtAllWaitsForOne(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	m := c.Members[0]
	producers := []*harness.Producer{rolling(c, "orders", 0), rolling(c, "fills", 1)}
	limitFiles(t, m, 3)
	for _, p := range producers {
		p.Queue(20)
	}
	harness.WaitFor(t, "the shortage", func() bool { return strings.Contains(m.Log(), "run out of file descriptors") })
	limitFiles(t, m, 1024)
	for _, p := range producers {
		harness.Must(t, p.Flush())
		c.Intact(p)
	}
	if epochs := strings.Count(m.Log(), `"leading"`); epochs != 1 {
		t.Errorf("the member has led %d epochs", epochs)
	}
}

func TestAMemberTakesMoreRecordingsThanDescriptors(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	limitFiles(t, c.Members[0], 128)
	ctx, operator := c.Context(), c.Client()
	for i := range 140 {
		options := client.StartOptions{SyncLevel: client.SyncLevel(i % 2)}
		id := succeeds(operator.Start(ctx, fmt.Sprint("channel ", i), 1, options))(t).ID
		publisher := succeeds(operator.Publisher(ctx, id, client.PublisherOptions{}))(t)
		succeeds(publisher.Publish(ctx, []byte("one")))(t)
		harness.Must(t, publisher.Close(ctx))
	}
	c.Intact(c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{}).Send(10).Send(10))
	if log := c.Members[0].Log(); strings.Contains(log, "file descriptors") {
		t.Errorf("the member ran short:\n%s", log)
	}
}
