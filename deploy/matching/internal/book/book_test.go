package book

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestMatching(t *testing.T) {
	// Each line is an order without its stamp, then its rejection or its trades as MAKER:QUANTITY@PRICE.
	for name, script := range map[string]string{
		"price before time, at the maker's price": `
			limit,sell,1,101,5
			limit,sell,2,100,5
			limit,sell,3,100,5
			limit,buy,4,105,12 2:5@100 3:5@100 1:2@101`,
		"what is left of a limit order rests": `
			limit,buy,1,100,5
			limit,buy,2,99,5
			limit,sell,3,100,8 1:5@100
			limit,buy,4,100,9 3:3@100`,
		"what is left of a market order is dropped": `
			limit,sell,1,900,5
			market,buy,2,0,8 1:5@900
			limit,sell,3,1,1
			cancel,buy,2,0,0 unknown order`,
		"shrinking keeps the place and growing loses it": `
			limit,buy,1,100,5
			limit,buy,2,100,5
			limit,buy,3,100,5
			amend,buy,1,100,6
			amend,buy,2,100,4
			market,sell,4,0,99 2:4@100 3:5@100 1:6@100`,
		"an amended price may trade": `
			limit,sell,1,101,5
			limit,buy,2,100,3
			amend,buy,2,101,3 1:3@101`,
		"a cancelled order does not trade": `
			limit,sell,1,100,5
			cancel,sell,1,0,0
			market,buy,2,0,5`,
		"bad orders change nothing": `
			limit,sell,1,100,5
			limit,sell,1,99,5 duplicate id
			limit,buy,2,0,5 bad price
			limit,buy,2,100,-5 bad quantity
			amend,sell,1,100,0 bad quantity
			amend,sell,9,100,1 unknown order
			cancel,buy,1,0,0 wrong side
			limit,buy,2,100.5,5 malformed
			limit,buy,2,100,9223372036854775808 malformed
			limit,buy,2,100,5,6 malformed
			stop,buy,2,100,5 malformed
			limit malformed
			market,buy,2,0,9223372036854775807 1:5@100`,
	} {
		t.Run(name, func(t *testing.T) {
			b := New()
			for line := range strings.Lines(strings.TrimSpace(script)) {
				order, want, _ := strings.Cut(strings.TrimSpace(line), " ")
				trades, rejection := b.Apply([]byte(order + ",0"))
				got := string(rejection)
				for _, trade := range trades {
					got += fmt.Sprintf(" %d:%d@%d", trade.Maker, trade.Quantity, trade.Price)
				}
				if got = strings.TrimSpace(got); got != want {
					t.Fatalf("%s gave %q, want %q", order, got, want)
				}
			}
		})
	}
}

// model is the rules at their plainest: one list in order of arrival, searched for each fill.
type model struct {
	resting []Resting
	next    TradeNumber
}

func (m *model) apply(o Order) (trades []Trade) {
	at := slices.IndexFunc(m.resting, func(r Resting) bool { return r.ID == o.ID })
	changes := o.Kind == Amend || o.Kind == Cancel
	if changes != (at >= 0) || changes && m.resting[at].Side != o.Side || o.Kind != Cancel && (o.Quantity < 1 || o.Kind != Market && o.Price < 1) {
		return nil
	}
	if o.Kind == Amend && o.Price == m.resting[at].Price && o.Quantity <= m.resting[at].Quantity {
		m.resting[at].Quantity = o.Quantity
		return nil
	}
	if changes {
		m.resting = slices.Delete(m.resting, at, at+1)
	}
	sign := 1 - 2*Price(o.Side)
	for o.Kind != Cancel && o.Quantity > 0 {
		var best *Resting
		for i, r := range m.resting {
			if r.Side != o.Side && (o.Kind == Market || sign*r.Price <= sign*o.Price) && (best == nil || sign*r.Price < sign*best.Price) {
				best = &m.resting[i]
			}
		}
		if best == nil {
			if o.Kind != Market {
				m.resting = append(m.resting, Resting{o.Side, o.ID, o.Price, o.Quantity})
			}
			break
		}
		filled := min(best.Quantity, o.Quantity)
		trades = append(trades, Trade{m.next, o.Side, o.ID, best.ID, best.Price, filled, o.Sent})
		m.next, best.Quantity, o.Quantity = m.next+1, best.Quantity-filled, o.Quantity-filled
		m.resting = slices.DeleteFunc(m.resting, func(r Resting) bool { return r.Quantity == 0 })
	}
	return trades
}

func TestAgreesWithAModelAndWithItsRestoredSelf(t *testing.T) {
	for seed := range uint64(20) {
		random, plain, whole, restored := rand.New(rand.NewPCG(seed, 0)), &model{}, New(), New()
		for step := range 1000 {
			o := Order{Kind(random.IntN(7) % 4), Side(random.IntN(2)), OrderID(random.IntN(40)), Price(random.IntN(12)), Quantity(random.IntN(9)), Stamp(step)}
			if random.IntN(2) == 0 {
				o.Kind = Limit
			}
			want := plain.apply(o)
			for _, b := range []*Book{whole, restored} {
				if got, _ := b.Apply(o.Append(nil)); !slices.Equal(got, want) {
					t.Fatalf("seed %d, step %d: %+v gave %v, want %v", seed, step, o, got, want)
				}
			}
			if step%97 == 0 {
				var err error
				if restored, err = Restore(bytes.NewReader(restored.State().Encode())); err != nil {
					t.Fatal(err)
				}
			}
		}
		if a, b := whole.Summary(), restored.Summary(); a.Hash != b.Hash || a.Resting != len(plain.resting) || a.Trades == 0 || len(a.Rejected) != 5 {
			t.Fatalf("seed %d: %+v and %+v, with %d resting in the model", seed, a, b, len(plain.resting))
		}
	}
}

func TestTheHashSeesQueueOrderAndWhichOrderWasRejected(t *testing.T) {
	hash := func(messages ...string) string {
		b := New()
		for _, message := range messages {
			b.Apply([]byte(message))
		}
		return b.Summary().Hash
	}
	const first, second = "limit,buy,1,5,5,0", "limit,buy,2,5,5,0"
	if hash(first, second) == hash(second, first) || hash(first, "junk") == hash("junk", first) {
		t.Fatal("different histories have the same hash")
	}
}

func TestRestoreRefusesWhatItDidNotWrite(t *testing.T) {
	for state, want := range map[string]string{
		`hello`:         "not the state",
		`{"version":2}`: "version 2",
		`{"version":1,"resting":[{"side":7,"id":1,"price":1,"quantity":1}]}`: "impossible",
	} {
		if _, err := Restore(strings.NewReader(state)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", state, err)
		}
	}
}
