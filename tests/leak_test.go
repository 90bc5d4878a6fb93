package tests

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// openFiles maps a process's descriptors to what they name.
func openFiles(t *testing.T, pid int) map[string]string {
	t.Helper()
	files, dir := map[string]string{}, fmt.Sprintf("/proc/%d/fd", pid)
	for _, entry := range succeeds(os.ReadDir(dir))(t) {
		if target, err := os.Readlink(filepath.Join(dir, entry.Name())); err == nil { // or it has just been closed
			files[entry.Name()] = target
		}
	}
	return files
}

// runHere runs a member in this process.
func runHere(t *testing.T, config cluster.Config) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- cluster.Run(ctx, config) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			t.Errorf("%s ended with %v", config.Name, err)
		}
	})
	t.Cleanup(stop)
	return stop
}

// This test is not parallel, so it has the process to itself.
func TestMembersAndClientsLeaveNoGoroutineFileOrMapping(t *testing.T) {
	dir, host := t.TempDir(), harness.Host(t)
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // the collector would close a forgotten file
	goroutines, files := goleak.IgnoreCurrent(), openFiles(t, os.Getpid())

	t.Run("a cluster's life", func(t *testing.T) { liveInProcess(t, dir, host) })

	goleak.VerifyNone(t, goroutines)
	harness.Eventually(t, "every file to be closed", func() error {
		left := openFiles(t, os.Getpid())
		maps.DeleteFunc(left, func(fd, target string) bool { return files[fd] == target })
		if len(left) > 0 {
			return fmt.Errorf("still open: %v", left)
		}
		return nil
	})
	for mapping := range strings.Lines(string(contentOf(t, "/proc/self/maps"))) {
		if strings.Contains(mapping, dir) {
			t.Errorf("still mapped: %s", mapping)
		}
	}
}

func liveInProcess(t *testing.T, dir, host string) {
	configs, addresses := inProcessConfigs(dir, host)
	stops := map[string]func(){}
	for _, config := range configs {
		stops[config.Name] = runHere(t, config)
	}
	ctx, c := t.Context(), succeeds(client.New(addresses, client.Options{Timeout: harness.Patience}))(t)
	defer c.Close()
	id := succeeds(c.Start(ctx, "orders", 1, client.StartOptions{SyncLevel: 1, SegmentSize: smallSegment}))(t).ID
	publisher := succeeds(c.Publisher(ctx, id, client.PublisherOptions{Name: "gateway"}))(t)
	follower := succeeds(c.Replay(ctx, id, client.ReplayOptions{Follow: true}))(t)
	defer follower.Close()
	exchange := func() {
		for _, size := range []int{10, 40 << 10, 1 << 20} {
			succeeds(publisher.Publish(ctx, make([]byte, size)))(t)
			succeeds(follower.Next(ctx))(t)
		}
	}
	// Each member, the leader among them, stops under open streams and has to catch up.
	for _, config := range configs {
		stops[config.Name]()
		exchange()
		stops[config.Name] = runHere(t, config)
		harness.Eventually(t, config.Name+" to serve its own copy", func() error {
			answer, err := webTry(http.MethodGet, config.Listen, "/readyz", "")
			if err == nil && answer.status != http.StatusOK {
				err = fmt.Errorf("%d %s", answer.status, answer.body)
			}
			return err
		})
		succeeds(webTry(http.MethodGet, config.Listen, "/v1/recordings/orders/messages?length=1", ""))(t)
	}
	harness.Must(t, publisher.Close(ctx))
	succeeds(c.Verify(ctx, id, func(client.Position) {}))(t)
	succeeds(c.Stop(ctx, id))(t)
	succeeds(c.Truncate(ctx, id, 5))(t)
	abandoned := succeeds(c.Replay(ctx, id, client.ReplayOptions{}))(t)
	succeeds(abandoned.Next(ctx))(t)
	abandoned.Close()
	harness.Must(t, c.Purge(ctx, id))
	succeeds(c.Start(ctx, "quotes", 1, client.StartOptions{}))(t)
}
