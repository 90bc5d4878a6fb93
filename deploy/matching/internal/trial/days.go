package trial

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
)

// This file has the trial's ends of day, and its drop copy.

const dropCopyName = "drop-copy"

// rollDay ends the day of the orders and of the trades. The trial does so in the middle of its other faults.
func (t *trial) rollDay() error {
	orders, err := t.client.Roll(t.ctx, t.orders)
	if err != nil {
		return err
	}
	trades, err := t.client.Roll(t.ctx, t.trades)
	if err != nil {
		return err
	}
	t.orders, t.trades = orders.ID, trades.ID
	t.sayf("rolled to a new day, at order %s and trade %s", commas(orders.Start), commas(trades.Start))
	return nil
}

func (t *trial) dropCopyFile() string { return filepath.Join(t.dir, "drop-copy.csv") }

func (t *trial) startDropCopy() (err error) {
	t.dropCopy, err = t.spawn(dropCopyName, t.Matching, t.asClient(auditing),
		"drop-copy", dropCopyName, "--cluster", strings.Join(t.addresses, ","), "--file", t.dropCopyFile())
	if err != nil {
		return err
	}
	return t.await("the drop copy to start", func() bool { return t.dropCopy.said(market.Started) }, 0)
}

// killDropCopy ends a day while it is dead, so that its cursor is in an earlier one when it comes back.
func (t *trial) killDropCopy() error {
	var committed client.Position
	hasCommitted := func() bool {
		consumers, err := t.client.Consumers(t.ctx, "")
		if err == nil && len(consumers) == 1 {
			committed = consumers[0].Position
		}
		return committed > 0 || alive(t.gateways)[0].said(market.Finished) // a file's orders may make no trade
	}
	if err := t.await("the drop copy to commit", hasCommitted, 0); err != nil {
		return err
	}
	t.dropCopy.kill()
	t.sayf("killed the drop copy")
	if err := t.rollDay(); err != nil {
		return err
	}
	if err := t.startDropCopy(); err != nil {
		return err
	}
	from := t.dropCopy.last(market.Started).At
	if from < uint64(committed) {
		return fmt.Errorf("the drop copy had committed %d trades, and has gone back to %d", committed, from)
	}
	t.sayf("the drop copy carries on from trade %s", commas(from))
	return nil
}

// checkDropCopy comes once the engines have finished.
func (t *trial) checkDropCopy() error {
	if _, err := t.client.Stop(t.ctx, t.trades); err != nil {
		return err
	}
	if err := t.awaitFinished([]*process{t.dropCopy}); err != nil {
		return err
	}
	trades, err := t.client.ReplayName(t.ctx, marketName.TradesChannel(), client.ReplayOptions{})
	if err != nil {
		return err
	}
	defer trades.Close()
	file, err := os.Open(t.dropCopyFile())
	if err != nil {
		return err
	}
	defer file.Close()
	if err := auditCopy(trades.Messages(t.ctx), file); err != nil {
		return err
	}
	consumers, err := t.client.Consumers(t.ctx, "")
	if err == nil && (len(consumers) != 1 || consumers[0].Lag != 0) {
		return fmt.Errorf("the drop copy has finished, but the consumers are %+v", consumers)
	}
	return err
}

// auditCopy refuses a copy that is anything but a line for each trade.
func auditCopy(trades messages, copied io.Reader) error {
	lines := bufio.NewReader(copied)
	for trade, err := range trades {
		if err != nil {
			return err
		}
		line, err := lines.ReadBytes('\n')
		if err != nil || !bytes.Equal(line[:len(line)-1], trade.Data) {
			return errors.Join(fmt.Errorf("trade %d is %q, but the drop copy has %q", trade.Position, trade.Data, line), err)
		}
	}
	if extra, _ := lines.ReadBytes('\n'); len(extra) > 0 {
		return fmt.Errorf("the drop copy goes on after the last trade, with %q", extra)
	}
	return nil
}
