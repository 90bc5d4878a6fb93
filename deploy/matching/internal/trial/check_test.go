package trial

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/book"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/feed"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
)

func recordingOf(data [][]byte) messages {
	return func(yield func(client.Message, error) bool) {
		for i := 0; i < len(data) && yield(client.Message{Position: client.Position(i), Producer: "g1", Data: data[i]}, nil); i++ {
		}
	}
}

func TestTheAuditFindsWhatIsMissingOrRepeated(t *testing.T) {
	const count = 500
	var orders, trades [][]byte
	b := book.New()
	for order, err := range feed.Generate("g1") {
		must(t, err)
		made, _ := b.Apply(order.Append(nil))
		for _, trade := range made {
			trades = append(trades, trade.Append(nil))
		}
		if orders = append(orders, order.Append(nil)); len(orders) == count {
			break
		}
	}
	last := len(trades) - 1
	for _, c := range []struct {
		orders, trades [][]byte
		want           string
	}{
		{orders, trades, "<nil>"},
		{orders, slices.Concat(trades[:3], trades[4:]), "trade 3 is"},
		{orders, slices.Concat(trades[:4], trades[3:]), "trade 4 is"},
		{orders, trades[:last], "is missing"},
		{orders, slices.Concat(trades, trades[last:]), "no order explains"},
		{slices.Concat(orders[:3], orders[4:]), trades, "order 3 is"},
		{slices.Concat(orders[:4], orders[3:]), trades, "order 4 is"},
		{slices.Concat(orders, orders[:1]), trades, "one more than"},
		{nil, nil, "but 0 are recorded"},
	} {
		_, err := audit(map[string]input{"g1": {feed.Generate("g1"), count}}, recordingOf(c.orders), recordingOf(c.trades))
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestTheAuditOfTheDropCopyTakesOnlyEachTradeOnce(t *testing.T) {
	trades := [][]byte{[]byte("0,a"), []byte("1,b")}
	for copied, right := range map[string]bool{
		"0,a\n1,b\n": true, "0,a\n1,b": false, "0,a\n": false, "0,a\n0,a\n1,b\n": false, "0,a\n1,b\n1": false,
	} {
		if err := auditCopy(recordingOf(trades), strings.NewReader(copied)); right != (err == nil) {
			t.Errorf("%q: %v", copied, err)
		}
	}
}

func TestTheAuditOfALossTakesOnlyTheReportedOne(t *testing.T) {
	old := []mark{{"g1", 0, 10, 0}, {"g2", 0, 11, 0}, {"g1", 1, 12, 0}, {"g1", 2, 13, 0}}
	now := []mark{old[0], old[1], {"g1", 1, 20, 0}}
	for end := range client.Position(6) {
		if err := (channelLoss{end, old, 4 - uint64(end)}).audit("order", now); (err == nil) != (end == 2) {
			t.Errorf("with the end at %d: %v", end, err)
		}
	}
	if err := (channelLoss{2, old, 1}).audit("order", now); err == nil {
		t.Error("the old site may set aside too little")
	}
	reports := map[[2]uint64]bool{{1, 2}: true, {1, 3}: true, {0, 3}: false, {2, 3}: false, {1, 4}: false}
	for said, right := range reports {
		_, err := channelLoss{2, old, 2}.auditGateway("g1", market.Event{What: market.Lost, At: said[0], Had: said[1]})
		if right != (err == nil) {
			t.Errorf("a gateway that says %v: %v", said, err)
		}
	}
}
