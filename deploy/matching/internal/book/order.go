package book

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
)

type (
	// OrderID is chosen by whoever places the order.
	OrderID uint64
	// Price is a whole number of ticks.
	Price int64
	// Quantity is a whole number of units.
	Quantity int64
	// Stamp is when a gateway sent an order, in Unix nanoseconds. It never affects matching.
	Stamp int64
	// TradeNumber counts a book's trades from 0.
	TradeNumber uint64
)

// Kind is what an order asks for.
type Kind uint8

const (
	Limit  Kind = iota // trade at Price or better, and rest with what is left
	Market             // trade at any price, and drop what is left
	Amend              // give a resting order a new Price and a new remaining Quantity
	Cancel             // remove a resting order
)

// Side is Buy or Sell.
type Side uint8

const (
	Buy Side = iota
	Sell
)

var (
	kindNames = []string{"limit", "market", "amend", "cancel"}
	sideNames = []string{"buy", "sell"}
)

// Order is one message of the orders recording:
//
//	KIND,SIDE,ID,PRICE,QUANTITY,SENT
type Order struct {
	Kind     Kind
	Side     Side
	ID       OrderID
	Price    Price
	Quantity Quantity
	Sent     Stamp
}

// Append encodes the order.
func (o Order) Append(out []byte) []byte {
	out = append(append(append(out, kindNames[o.Kind]...), ','), sideNames[o.Side]...)
	out = strconv.AppendUint(append(out, ','), uint64(o.ID), 10)
	return appendNumbers(out, int64(o.Price), int64(o.Quantity), int64(o.Sent))
}

func appendNumbers(out []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		out = strconv.AppendInt(append(out, ','), n, 10)
	}
	return out
}

// ParseOrder reports false for a message that is not an order.
func ParseOrder(message []byte) (Order, bool) {
	var fields [6][]byte
	for i := range len(fields) - 1 {
		fields[i], message, _ = bytes.Cut(message, []byte{','})
	}
	fields[5] = message
	kind, side := slices.Index(kindNames, string(fields[0])), slices.Index(sideNames, string(fields[1]))
	id, err := strconv.ParseUint(string(fields[2]), 10, 64)
	var numbers [3]int64
	for i := 0; i < len(numbers) && err == nil; i++ {
		numbers[i], err = strconv.ParseInt(string(fields[3+i]), 10, 64)
	}
	if err != nil || kind < 0 || side < 0 {
		return Order{}, false
	}
	return Order{Kind(kind), Side(side), OrderID(id), Price(numbers[0]), Quantity(numbers[1]), Stamp(numbers[2])}, true
}

// Trade is one message of the trades recording. Side and Sent are the taker's.
//
//	NUMBER,SIDE,TAKER,MAKER,PRICE,QUANTITY,SENT
type Trade struct {
	Number       TradeNumber
	Side         Side
	Taker, Maker OrderID
	Price        Price
	Quantity     Quantity
	Sent         Stamp
}

// Append encodes the trade.
func (t Trade) Append(out []byte) []byte {
	out = append(append(strconv.AppendUint(out, uint64(t.Number), 10), ','), sideNames[t.Side]...)
	out = strconv.AppendUint(append(out, ','), uint64(t.Taker), 10)
	out = strconv.AppendUint(append(out, ','), uint64(t.Maker), 10)
	return appendNumbers(out, int64(t.Price), int64(t.Quantity), int64(t.Sent))
}

// SentOf returns the Sent of an encoded trade.
func SentOf(trade []byte) (Stamp, error) {
	sent, err := strconv.ParseInt(string(trade[bytes.LastIndexByte(trade, ',')+1:]), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%.80q is not a trade", trade)
	}
	return Stamp(sent), nil
}
