package trial

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/feed"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/gateway"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
)

var programs string

func TestMain(m *testing.M) {
	var err error
	if programs, err = os.MkdirTemp("", "tapedeck-matching-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(programs)
	m.Run()
}

var build = sync.OnceValue(func() error {
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	// Listing the engine's sources makes "go test" drop its cached result when one of them changes.
	_ = filepath.WalkDir("../..", func(string, os.DirEntry, error) error { return nil })
	out, err := exec.Command("go", "build", fmt.Sprintf("-race=%t", race), "-buildvcs=false", "-ldflags=-w", "-o", programs,
		"../..", "../../../../cluster/cmd/clusterctl").CombinedOutput()
	if err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return os.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0")
})

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shortConfig(t *testing.T) Config {
	t.Parallel()
	return soleConfig(t)
}

// soleConfig is for a test that runs before the parallel ones, since its processes would starve theirs.
func soleConfig(t *testing.T) Config {
	must(t, build())
	return Config{
		Clusterctl: filepath.Join(programs, "clusterctl"), Matching: filepath.Join(programs, "matching"),
		Rate: 2000, Duration: 3 * time.Second, Out: t.Output(),
	}
}

func TestAShortTrialPasses(t *testing.T) {
	config := shortConfig(t)
	config.Secure = true // the other tests run without credentials
	must(t, Run(t.Context(), config))
}

func TestTheMarketRunsThroughPlannedAndForcedSwitchesOfSites(t *testing.T) {
	config := soleConfig(t)
	config.Sites, config.Rate = true, 100
	config.ElectionTimeout = 1500 * time.Millisecond // twelve processes may share two cores with other tests
	must(t, Run(t.Context(), config))
}

func TestABadRowIsNamedBeforeAnythingStarts(t *testing.T) {
	config := shortConfig(t)
	config.Orders = filepath.Join(t.TempDir(), "orders.csv")
	must(t, os.WriteFile(config.Orders, []byte("id,price,volume,action,direction\n1,5,5,created,bid\n2,five,5,created,ask\n"), 0o600))
	if err := Run(t.Context(), config); !strings.Contains(fmt.Sprint(err), `line 3: price is "five"`) {
		t.Fatal(err)
	}
}

// scene is a trial whose steps a test chooses.
type scene struct {
	*trial
	test *testing.T
}

func newScene(t *testing.T) scene { return sceneOf(t, "") }

// sceneOf gives the members a cold store, to which they back up only on request.
func sceneOf(t *testing.T, coldStore string) scene {
	s := scene{&trial{Config: shortConfig(t), ctx: t.Context(), began: time.Now(), coldStore: coldStore}, t}
	t.Cleanup(func() { must(t, s.cleanUp()) })
	must(t, s.planOrders())
	must(t, s.startCluster())
	return s
}

func (s scene) started(p *process, err error) *process {
	s.test.Helper()
	must(s.test, err)
	return p
}

func (s scene) until(what string, condition func() bool) {
	s.test.Helper()
	must(s.test, s.await(what, condition, 0))
}

func (s scene) end(id client.RecordingID) client.Position {
	s.test.Helper()
	recording, err := s.client.Describe(s.ctx, id)
	must(s.test, err)
	return recording.End
}

func (s scene) grows(id client.RecordingID) {
	s.test.Helper()
	from := s.end(id)
	s.until("a recording to grow", func() bool { return s.end(id) > from+20 })
}

// finish lets a gateway end in good order.
func (s scene) finish(gateway *process) {
	s.test.Helper()
	gateway.signal(syscall.SIGTERM)
	s.until("the gateway to finish", func() bool { return gateway.said(market.Finished) })
}

func TestAFrozenGatewayGetsNothingStored(t *testing.T) {
	s := newScene(t)
	s.started(s.startEngine())
	frozen := s.started(s.startGateway("g1"))
	s.grows(s.orders)
	frozen.freeze()
	successor := s.started(s.startGateway("g1"))
	s.grows(s.orders)
	s.finish(successor)

	// With nobody else writing, whatever is stored from here on is the frozen one's.
	before := s.end(s.orders)
	frozen.thaw()
	refusal := s.await("the woken gateway to fail", func() bool { return s.end(s.orders) != before }, 0)
	if after := s.end(s.orders); after != before || !strings.Contains(fmt.Sprint(refusal), "claimed") {
		t.Fatalf("the orders went from %d to %d, and the woken gateway: %v", before, after, refusal)
	}
	frozen.kill()
	must(t, s.closeMarket())
	must(t, s.check())
}

func TestAGatewayWithAnotherInputSkipsNothing(t *testing.T) {
	s := newScene(t)
	first := s.started(s.startGateway("g1"))
	s.grows(s.orders)
	s.finish(first)
	before := s.end(s.orders)
	other := gateway.Config{Market: marketName, Name: "g1", Feed: feed.Generate("another day"), Report: func(market.Event) {}}
	err := gateway.Run(t.Context(), s.client, other)
	if after := s.end(s.orders); after != before || !strings.Contains(fmt.Sprint(err), "order 1 of the input") {
		t.Fatalf("the orders went from %d to %d, and the gateway: %v", before, after, err)
	}
}

func TestAFrozenEngineGetsNothingStored(t *testing.T) {
	s := newScene(t)
	lease, err := marketName.Lease(s.ctx, s.client)
	must(t, err)
	// With no heartbeat due, it wakes believing that it holds the lease, and only the fence stops it.
	frozen := s.started(s.startEngine("--takeover", "24h", "--snapshot-every", "24h"))
	gateway := s.started(s.startGateway("g1"))
	s.grows(s.trades)
	frozen.freeze()
	successor := s.started(s.startEngine())
	s.until("the takeover", successor.active)
	s.grows(s.trades)
	s.finish(gateway)
	orders := s.end(s.orders)
	s.until("every trade to be stored", func() bool { return successor.last(market.Snapshot).At == uint64(orders) })
	successor.kill()
	gateway.kill()

	// The new orders make trades that nobody else is there to publish.
	before := s.end(s.trades)
	s.started(s.startGateway("g1"))
	s.grows(s.orders)
	frozen.thaw()
	s.until("the woken engine to stand by", func() bool { return !frozen.active() || s.end(s.trades) != before })
	if after := s.end(s.trades); after != before {
		t.Fatalf("the trades went from %d to %d", before, after)
	}
	last, err := s.client.Replay(s.ctx, lease.ID, client.ReplayOptions{From: &client.Cursor{Position: s.end(lease.ID) - 1}})
	must(t, err)
	defer last.Close()
	if beat, err := last.Next(s.ctx); err != nil || string(beat.Data) != successor.name {
		t.Fatalf("the last heartbeat is %q, %v", beat.Data, err)
	}
	frozen.kill()
	s.started(s.startEngine())
	must(t, s.closeMarket())
	must(t, s.check())
}
