package trial

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/book"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
)

// history returns all of a channel's messages.
func (s scene) history(channel client.Name) (all []client.Message) {
	s.test.Helper()
	reader, err := s.client.ReplayName(s.ctx, channel, client.ReplayOptions{})
	must(s.test, err)
	defer reader.Close()
	for message, err := range reader.Messages(s.ctx) {
		must(s.test, err)
		message.Data = slices.Clone(message.Data)
		all = append(all, message)
	}
	return all
}

func sameMessage(a, b client.Message) bool {
	return a.Position == b.Position && a.Time.Equal(b.Time) && a.Producer == b.Producer && a.Sequence == b.Sequence &&
		string(a.Data) == string(b.Data)
}

// wipe ends every process, and leaves nothing of the members.
func (s scene) wipe() {
	s.client.Close()
	for _, p := range s.processes {
		p.kill()
	}
	for _, member := range s.members {
		must(s.test, os.RemoveAll(filepath.Join(s.dir, member.name)))
		must(s.test, os.RemoveAll(filepath.Join(s.runDir, member.name)))
	}
	s.members, s.engines, s.gateways = nil, nil, nil
}

// restore makes a cluster of one from the store, and has two more members join it.
func (s scene) restore() {
	s.test.Helper()
	data := filepath.Join(s.dir, "n1")
	restore := exec.CommandContext(s.ctx, s.Clusterctl, "restore", "--store", s.coldStore, "--data", data, "--name", "n1")
	if out, err := restore.CombinedOutput(); err != nil {
		s.test.Fatalf("restore: %v: %s", err, out)
	}
	must(s.test, s.startMember())
	for range 2 {
		must(s.test, s.startMember("--join", s.addresses[0]))
	}
	var err error
	s.client, err = client.New(s.addresses, client.Options{})
	must(s.test, err)
	_, err = s.awaitHealthy("")
	must(s.test, err)
}

func TestARestoredClusterGivesAnEngineTheSameBook(t *testing.T) {
	s := sceneOf(t, "file://"+t.TempDir())
	engine := s.started(s.startEngine("--snapshot-every", "1s"))
	s.started(s.startGateway("g1"))
	s.started(s.startGateway("g2"))
	s.grows(s.trades)
	must(t, s.rollDay())
	s.until("a snapshot", func() bool { return engine.said(market.Snapshot) })
	s.grows(s.trades)

	snapshotBefore, ordersBefore, tradesBefore := engine.last(market.Snapshot).At, s.end(s.orders), s.end(s.trades)
	_, err := s.client.Backup(s.ctx, nil)
	must(t, err)
	// The market goes on, so the original has more than its backup.
	s.grows(s.orders)
	for _, p := range slices.Concat(s.gateways, s.engines) {
		p.kill()
	}
	orders, trades := s.history(marketName.OrdersChannel()), s.history(marketName.TradesChannel())
	s.wipe()
	s.restore()

	end := s.end(s.orders)
	if end < ordersBefore || s.end(s.trades) < tradesBefore || int(end) >= len(orders) {
		t.Fatalf("before the backup there were %d orders and %d trades, and %d orders in the end; %d and %d are restored",
			ordersBefore, tradesBefore, len(orders), end, s.end(s.trades))
	}
	if !slices.EqualFunc(s.history(marketName.OrdersChannel()), orders[:end], sameMessage) {
		t.Fatal("the restored orders are not the original's")
	}
	original := book.New()
	for _, order := range orders[:end] {
		_, _ = original.Apply(order.Data) // it counts what it rejects
	}
	want := original.Summary()

	// The restored member is gone too, so the engine has only those that have joined it.
	s.members[0].kill()
	engine = s.started(s.startEngine())
	must(t, s.closeMarket())
	if from := engine.last(market.Started).At; from < snapshotBefore {
		t.Errorf("the engine starts at order %d, but a snapshot at %d was saved before the backup", from, snapshotBefore)
	}
	if got := engine.last(market.Finished); got.At != uint64(end) || fmt.Sprint(*got.Book) != fmt.Sprint(want) {
		t.Errorf("after %d orders the book is %+v, but after %d the original's was %+v", got.At, *got.Book, end, want)
	}
	// The backup has no trade without its order, and the engine has made those that it lacks.
	sameTrade := func(a, b client.Message) bool { return string(a.Data) == string(b.Data) }
	got := s.history(marketName.TradesChannel())
	both := min(len(got), len(trades))
	if len(got) != int(want.Trades) || !slices.EqualFunc(got[:both], trades[:both], sameTrade) {
		t.Errorf("the %d trades are not the %d that the original had made of those orders", len(got), want.Trades)
	}
}
