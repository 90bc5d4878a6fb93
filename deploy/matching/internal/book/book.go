// Package book is a price-time order book. It has no clock, no I/O and no randomness, and never
// depends on the order of a map, so the same messages always give the same trades and state.
package book

import (
	"container/heap"
	"encoding/binary"
	"hash/crc32"
)

// Rejection says why an order changed nothing. It is empty for an accepted one.
type Rejection string

const (
	Accepted     Rejection = ""
	Malformed    Rejection = "malformed"
	BadPrice     Rejection = "bad price"
	BadQuantity  Rejection = "bad quantity"
	DuplicateID  Rejection = "duplicate id"
	UnknownOrder Rejection = "unknown order"
	WrongSide    Rejection = "wrong side"
)

// Totals is what a book has done.
type Totals struct {
	Orders   uint64               `json:"orders"`
	Trades   TradeNumber          `json:"trades"`
	Rejected map[Rejection]uint64 `json:"rejected"`
	// Rejections is a checksum of which orders were rejected and why, so the hash covers that too.
	Rejections uint32 `json:"rejections_crc"`
}

// Book is for one goroutine.
type Book struct {
	totals  Totals
	sides   [2]ladder
	resting map[OrderID]*entry
	trades  []Trade
}

// New returns an empty book.
func New() *Book {
	return &Book{
		totals:  Totals{Rejected: map[Rejection]uint64{}},
		sides:   [2]ladder{{side: Buy, at: map[Price]*level{}}, {side: Sell, at: map[Price]*level{}}},
		resting: map[OrderID]*entry{},
	}
}

// Trades is the number of the next trade.
func (b *Book) Trades() TradeNumber { return b.totals.Trades }

// Apply takes any message at all. The trades last until the next call.
func (b *Book) Apply(message []byte) ([]Trade, Rejection) {
	b.trades = b.trades[:0]
	rejection := Malformed
	if order, ok := ParseOrder(message); ok {
		if rejection = b.check(order); rejection == Accepted {
			b.execute(order)
		}
	}
	if rejection != Accepted {
		b.totals.Rejected[rejection]++
		b.totals.Rejections = crc32.Update(b.totals.Rejections, crc32.IEEETable, binary.LittleEndian.AppendUint64([]byte(rejection), b.totals.Orders))
	}
	b.totals.Orders++
	return b.trades, rejection
}

func (b *Book) check(o Order) Rejection {
	existing, isNew := b.resting[o.ID], o.Kind == Limit || o.Kind == Market
	switch {
	case o.Price <= 0 && (o.Kind == Limit || o.Kind == Amend):
		return BadPrice
	case o.Quantity <= 0 && o.Kind != Cancel:
		return BadQuantity
	case isNew && existing != nil:
		return DuplicateID
	case !isNew && existing == nil:
		return UnknownOrder
	case !isNew && existing.level.side != o.Side:
		return WrongSide
	}
	return Accepted
}

func (b *Book) execute(o Order) {
	if existing := b.resting[o.ID]; existing != nil {
		// Only an order that shrinks keeps its place in the queue.
		if o.Kind == Amend && o.Price == existing.level.price && o.Quantity <= existing.quantity {
			existing.quantity = o.Quantity
			return
		}
		b.remove(existing)
	}
	if o.Kind == Cancel {
		return
	}
	if left := b.match(o); left > 0 && o.Kind != Market {
		b.rest(o.Side, o.ID, o.Price, left)
	}
}

// match trades at the resting orders' prices, and returns what is left.
func (b *Book) match(o Order) Quantity {
	opposite, left := &b.sides[1-o.Side], o.Quantity
	for left > 0 && len(opposite.levels) > 0 {
		best := opposite.levels[0]
		if o.Kind != Market && opposite.better(o.Price, best.price) {
			break
		}
		maker := best.oldest
		filled := min(left, maker.quantity)
		b.trades = append(b.trades, Trade{b.totals.Trades, o.Side, o.ID, maker.id, best.price, filled, o.Sent})
		b.totals.Trades++
		left -= filled
		if maker.quantity -= filled; maker.quantity == 0 {
			b.remove(maker)
		}
	}
	return left
}

func (b *Book) rest(side Side, id OrderID, price Price, quantity Quantity) {
	ladder := &b.sides[side]
	l := ladder.at[price]
	if l == nil {
		l = &level{side: side, price: price}
		heap.Push(ladder, l)
	}
	e := &entry{id: id, quantity: quantity, level: l, older: l.newest}
	if l.newest == nil {
		l.oldest = e
	} else {
		l.newest.newer = e
	}
	l.newest, b.resting[id] = e, e
}

func (b *Book) remove(e *entry) {
	l := e.level
	if e.older == nil {
		l.oldest = e.newer
	} else {
		e.older.newer = e.newer
	}
	if e.newer == nil {
		l.newest = e.older
	} else {
		e.newer.older = e.older
	}
	if l.oldest == nil {
		heap.Remove(&b.sides[l.side], l.index)
	}
	delete(b.resting, e.id)
}

// entry is a resting order.
type entry struct {
	id           OrderID
	quantity     Quantity
	level        *level
	older, newer *entry
}

// level is the queue at one price. It is never empty.
type level struct {
	side           Side
	price          Price
	oldest, newest *entry
	index          int // in ladder.levels
}

// ladder is one side's levels, as a heap with the best price first.
type ladder struct {
	side   Side
	levels []*level
	at     map[Price]*level
}

func (d *ladder) better(a, b Price) bool { return d.side == Buy && a > b || d.side == Sell && a < b }

func (d *ladder) Len() int           { return len(d.levels) }
func (d *ladder) Less(i, j int) bool { return d.better(d.levels[i].price, d.levels[j].price) }

func (d *ladder) Swap(i, j int) {
	d.levels[i], d.levels[j] = d.levels[j], d.levels[i]
	d.levels[i].index, d.levels[j].index = i, j
}

func (d *ladder) Push(item any) {
	l := item.(*level)
	l.index, d.levels, d.at[l.price] = len(d.levels), append(d.levels, l), l
}

func (d *ladder) Pop() any {
	l := d.levels[len(d.levels)-1]
	d.levels = d.levels[:len(d.levels)-1]
	delete(d.at, l.price)
	return l
}
