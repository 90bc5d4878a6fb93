package book

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
)

const stateVersion = 1

// State is a copy of a book. Equal books have equal states.
type State struct {
	Version int `json:"version"`
	Totals
	// Resting is in order of side, price and time.
	Resting []Resting `json:"resting"`
}

// Resting is an order in the book.
type Resting struct {
	Side     Side     `json:"side"`
	ID       OrderID  `json:"id"`
	Price    Price    `json:"price"`
	Quantity Quantity `json:"quantity"`
}

// State copies the book, so that it can be encoded while matching goes on.
func (b *Book) State() State {
	state := State{stateVersion, b.totals, make([]Resting, 0, len(b.resting))}
	state.Rejected = maps.Clone(state.Rejected)
	for _, ladder := range b.sides {
		for _, price := range slices.Sorted(maps.Keys(ladder.at)) {
			for e := ladder.at[price].oldest; e != nil; e = e.newer {
				state.Resting = append(state.Resting, Resting{ladder.side, e.id, price, e.quantity})
			}
		}
	}
	return state
}

// Encode returns what Restore reads.
func (s State) Encode() []byte {
	encoded, err := json.Marshal(s)
	if err != nil {
		panic(err) // a State holds only numbers and strings
	}
	return encoded
}

// Summary is a book in brief.
type Summary struct {
	Totals
	Resting int `json:"resting"`
	// Hash is the SHA-256 of the encoded state.
	Hash string `json:"hash"`
}

// Summary sums up the book.
func (b *Book) Summary() Summary {
	state := b.State()
	return Summary{state.Totals, len(state.Resting), fmt.Sprintf("%x", sha256.Sum256(state.Encode()))}
}

// Restore reads an encoded state to its very end, where a snapshot's checksum is checked.
func Restore(from io.Reader) (*Book, error) {
	encoded, err := io.ReadAll(from)
	if err != nil {
		return nil, err
	}
	b := New()
	state := State{Totals: b.totals}
	if err := json.Unmarshal(encoded, &state); err != nil {
		return nil, fmt.Errorf("this is not the state of a book: %w", err)
	}
	if state.Version != stateVersion {
		return nil, fmt.Errorf("the book's state has version %d, and this engine reads version %d; use the release that saved it", state.Version, stateVersion)
	}
	b.totals, b.totals.Rejected = state.Totals, map[Rejection]uint64{}
	maps.Copy(b.totals.Rejected, state.Rejected)
	for _, r := range state.Resting {
		if r.Side > Sell || b.check(Order{Kind: Limit, ID: r.ID, Price: r.Price, Quantity: r.Quantity}) != Accepted {
			return nil, fmt.Errorf("the book's state holds the impossible order %+v", r)
		}
		b.rest(r.Side, r.ID, r.Price, r.Quantity)
	}
	return b, nil
}
