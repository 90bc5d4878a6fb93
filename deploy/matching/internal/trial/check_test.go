package trial

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/book"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/feed"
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
