package trial

import (
	"bytes"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/book"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/feed"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
)

type messages = iter.Seq2[client.Message, error]

// input is what a gateway read, and how much of it the gateway saw acknowledged.
type input struct {
	feed         feed.Feed
	acknowledged uint64
}

func (t *trial) check() error {
	orders, err := t.client.ReplayName(t.ctx, marketName.OrdersChannel(), client.ReplayOptions{})
	if err != nil {
		return err
	}
	defer orders.Close()
	trades, err := t.client.ReplayName(t.ctx, marketName.TradesChannel(), client.ReplayOptions{})
	if err != nil {
		return err
	}
	defer trades.Close()
	inputs := map[string]input{}
	for _, gateway := range alive(t.gateways) {
		inputs[gateway.name] = input{t.feeds[gateway.name], gateway.last(market.Finished).At}
	}
	want, err := audit(inputs, orders.Messages(t.ctx), trades.Messages(t.ctx))
	if err != nil {
		return err
	}
	fmt.Fprintf(t.Out, "orders  %s, each recorded once and in its gateway's order\n", commas(want.Orders))
	for _, why := range slices.Sorted(maps.Keys(want.Rejected)) {
		fmt.Fprintf(t.Out, "        %s rejected: %s\n", commas(want.Rejected[why]), why)
	}
	fmt.Fprintf(t.Out, "trades  %s, the same bytes as those of one undisturbed engine\n", commas(want.Trades))
	if t.dropCopy != nil {
		if err := t.checkDropCopy(); err != nil {
			return err
		}
		fmt.Fprintln(t.Out, "        the drop copy has each of them once")
	}
	if t.loss != nil {
		if err := t.checkLoss(); err != nil {
			return err
		}
	}
	fmt.Fprintf(t.Out, "book    %s, with %s orders resting\n", want.Hash, commas(uint64(want.Resting)))
	for _, engine := range alive(t.engines) {
		got := engine.last(market.Finished).Book
		fmt.Fprintf(t.Out, "%-7s %s\n", engine.name, got.Hash)
		if got.Hash != want.Hash {
			return fmt.Errorf("the book of %s is %+v, but one undisturbed engine has %+v", engine.name, *got, want)
		}
	}
	fmt.Fprintln(t.Out, "PASS")
	return nil
}

// audit compares the recorded orders with the gateways' inputs, and the recorded trades with what
// one undisturbed book makes of those orders. It returns that book.
func audit(inputs map[string]input, orders, trades messages) (none book.Summary, err error) {
	nextTrade, stop := iter.Pull2(trades)
	defer stop()
	nextInput, recorded := map[string]func() (book.Order, error, bool){}, map[string]uint64{}
	for name, in := range inputs {
		nextInput[name], stop = iter.Pull2(in.feed)
		defer stop()
	}
	b := book.New()
	var encoded []byte
	for message, err := range orders {
		if err != nil {
			return none, err
		}
		if recorded[message.Producer]++; recorded[message.Producer] > inputs[message.Producer].acknowledged {
			return none, fmt.Errorf("order %d is one more than %s sent", message.Position, message.Producer)
		}
		want, err, _ := nextInput[message.Producer]()
		if err != nil {
			return none, err
		}
		got, ok := book.ParseOrder(message.Data)
		if want.Sent = got.Sent; !ok || got != want {
			return none, fmt.Errorf("order %d is %q, but next in the input of %s is %q", message.Position, message.Data, message.Producer, want.Append(nil))
		}
		made, _ := b.Apply(message.Data)
		for _, trade := range made {
			published, err, ok := nextTrade()
			switch encoded = trade.Append(encoded[:0]); {
			case err != nil:
				return none, err
			case !ok:
				return none, fmt.Errorf("trade %d is missing", trade.Number)
			case !bytes.Equal(published.Data, encoded):
				return none, fmt.Errorf("trade %d is %q, but should be %q", trade.Number, published.Data, encoded)
			}
		}
	}
	if extra, err, ok := nextTrade(); err != nil {
		return none, err
	} else if ok {
		return none, fmt.Errorf("no order explains the trade %q", extra.Data)
	}
	for name, in := range inputs {
		if recorded[name] != in.acknowledged {
			return none, fmt.Errorf("%s had %d orders acknowledged, but %d are recorded", name, in.acknowledged, recorded[name])
		}
	}
	return b.Summary(), nil
}
