package trial

import (
	"bytes"
	"errors"
	"fmt"
	"hash/maphash"
	"os"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/dropcopy"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
)

// loss is what a forced switch has cost.
type loss struct{ orders, trades channelLoss }

type channelLoss struct {
	end      client.Position // as the promotion reported it
	old      []mark          // all that the old site had, by position
	setAside uint64          // as the old site reported it
}

// mark stands for a message. The time at which it was stored tells it from one that was sent again.
type mark struct {
	producer string
	sequence client.Sequence
	stored   int64
	data     uint64 // a hash
}

var markSeed = maphash.MakeSeed()

func (t *trial) fingerprint(c *client.Client, channel client.Name) (marks []mark, err error) {
	reader, err := c.ReplayName(t.ctx, channel, client.ReplayOptions{})
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for m, err := range reader.Messages(t.ctx) {
		if err != nil {
			return nil, err
		}
		marks = append(marks, mark{m.Producer, m.Sequence, m.Time.UnixNano(), maphash.Bytes(markSeed, m.Data)})
	}
	return marks, nil
}

func (t *trial) checkLoss() error {
	orders, ordersErr := t.fingerprint(t.client, marketName.OrdersChannel())
	trades, tradesErr := t.fingerprint(t.client, marketName.TradesChannel())
	if err := errors.Join(ordersErr, tradesErr); err != nil {
		return err
	}
	if err := errors.Join(t.loss.orders.audit("order", orders), t.loss.trades.audit("trade", trades)); err != nil {
		return err
	}
	var acknowledged uint64
	for _, gateway := range t.gateways {
		lost, err := t.loss.orders.auditGateway(gateway.name, gateway.last(market.Lost))
		if err != nil {
			return err
		}
		acknowledged += lost
	}
	if acknowledged == 0 {
		return errors.New("no gateway has reported a loss, although trades were made while the standby was down")
	}
	setAside, err := os.ReadFile(t.dropCopyFile() + dropcopy.LostSuffix)
	if err != nil {
		return err
	}
	copied, err := t.loss.trades.auditSetAside(setAside)
	if err != nil {
		return err
	}
	fmt.Fprintf(t.Out,
		"lost    %s acknowledged orders, exactly those from position %s on; the gateways sent them again\n",
		commas(acknowledged), commas(t.loss.orders.end))
	fmt.Fprintf(t.Out, "        %s trades from number %s on; the drop copy had %s of them, and has set those aside\n",
		commas(t.loss.trades.setAside), commas(t.loss.trades.end), commas(copied))
	return nil
}

// audit insists that the old site's messages are missing from the reported end on, and only there.
func (l channelLoss) audit(what string, now []mark) error {
	if int(l.end) > len(l.old) {
		return fmt.Errorf("the standby ended at %s %d, but its source had only %d", what, l.end, len(l.old))
	}
	for position, old := range l.old {
		kept := position < len(now) && now[position] == old
		if kept != (position < int(l.end)) {
			return fmt.Errorf("the loss was reported from %s %d on, but for number %d, kept is %t",
				what, l.end, position, kept)
		}
	}
	if only := uint64(len(l.old)) - uint64(l.end); l.setAside != only {
		return fmt.Errorf("only the old site had the last %d %ss, but it has set aside %d", only, what, l.setAside)
	}
	return nil
}

// auditGateway compares what a gateway said that it had lost with the old site's orders, and returns how many that is.
func (l channelLoss) auditGateway(name string, said market.Event) (uint64, error) {
	if said.What != market.Lost {
		return 0, nil // the audit of the orders finds any that it had acknowledged and did not send again
	}
	var kept, stored uint64
	for position, order := range l.old {
		if order.producer != name {
			continue
		}
		stored++
		if position < int(l.end) {
			kept++
		}
	}
	if said.At != kept || said.Had <= kept || said.Had > stored {
		return 0, fmt.Errorf("%s says that it lost its orders from %d up to %d, but the old site had %d, of which %d "+
			"lay before the reported end", name, said.At, said.Had, stored, kept)
	}
	return said.Had - said.At, nil
}

// auditSetAside insists that the lines are the old site's trades from the reported end on, and counts them.
func (l channelLoss) auditSetAside(lines []byte) (count uint64, err error) {
	for line := range bytes.Lines(lines) {
		number := uint64(l.end) + count
		hash := maphash.Bytes(markSeed, bytes.TrimSuffix(line, []byte("\n")))
		if number >= uint64(len(l.old)) || l.old[number].data != hash {
			return 0, fmt.Errorf("the drop copy has set aside %q, which was not trade %d", line, number)
		}
		count++
	}
	return count, nil
}
