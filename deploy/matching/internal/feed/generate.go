// Package feed makes orders, from a seed or from a CSV file. A feed gives the same orders each time
// it is read, which is what lets a restarted gateway skip those that are stored.
package feed

import (
	"hash/crc32"
	"iter"
	"math/rand/v2"

	"github.com/tapedeck/tapedeck/deploy/matching/internal/book"
)

// Feed yields orders without their stamps. An error is yielded last.
type Feed = iter.Seq2[book.Order, error]

// Generate is an endless feed that depends only on the name. A few of its orders are bad.
func Generate(name string) Feed {
	const (
		middle = 10_000
		// live bounds the book: an order is cancelled before another takes its slot.
		live = 2000
	)
	seed := uint64(crc32.ChecksumIEEE([]byte(name)))
	return func(yield func(book.Order, error) bool) {
		random := rand.New(rand.NewPCG(seed, 0))
		var slots [live]book.Order
		for id := book.OrderID(seed << 32); ; id++ {
			slot, side := &slots[random.IntN(live)], book.Side(random.IntN(2))
			order := book.Order{Side: side, ID: id, Quantity: book.Quantity(1 + random.IntN(100))}
			switch dice := random.IntN(1000); {
			case dice == 0: // a limit order without a price
			case dice < 50:
				order.Kind = book.Market
			case slot.Quantity == 0:
				// Mostly behind the middle, and sometimes across it.
				order.Price = middle + book.Price(random.IntN(60)-10)*(2*book.Price(side)-1)
				*slot = order
			case dice < 350:
				slot.Price, slot.Quantity = slot.Price+book.Price(random.IntN(3)-1), order.Quantity
				order, order.Kind = *slot, book.Amend
			default:
				order, *slot = book.Order{Kind: book.Cancel, Side: slot.Side, ID: slot.ID}, book.Order{}
			}
			if !yield(order, nil) {
				return
			}
		}
	}
}
