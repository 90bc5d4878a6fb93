package catalog

import "iter"

// TableName is what a snapshot calls one kind of row.
type TableName string

// ObjectTable has the rows of objects.
const ObjectTable TableName = "objects"

// LastingTable gives a backup one kind of row, so that it can store again only the rows that have changed.
type LastingTable struct {
	Name TableName
	// From yields the keys and the JSON of the rows, in order, from a key on.
	From func(key uint64) iter.Seq2[uint64, []byte]
	// Changed yields, in order, the keys of the rows that differ from the previous catalog's.
	Changed iter.Seq[uint64]
}

// LastingTables returns the tables that a backup keeps, always in the same order. Outcomes and events are not among
// them, since they answer the clients of one cluster.
func (c *Catalog) LastingTables(previous *Catalog) []LastingTable {
	recordings := LastingTable{
		Name: "recordings",
		From: func(key uint64) iter.Seq2[uint64, []byte] {
			return encodeRows(c.Recordings.walk(order{from: key}))
		},
		Changed: differingNumbers[uint64](previous.Recordings.rows, c.Recordings.rows),
	}
	return []LastingTable{
		recordings,
		lasting("tombstones", &c.Tombstones.Table, &previous.Tombstones.Table),
		lasting(ObjectTable, &c.Objects.Table, &previous.Objects.Table),
		lasting("consumers", &c.Consumers.Table, &previous.Consumers.Table),
	}
}

func lasting[R Row](name TableName, table, previous *Table[R]) LastingTable {
	return LastingTable{
		Name:    name,
		From:    func(key uint64) iter.Seq2[uint64, []byte] { return encodeRows(table.from(key)) },
		Changed: ChangedRows(previous, table),
	}
}

func encodeRows[R Row](rows iter.Seq[R]) iter.Seq2[uint64, []byte] {
	return func(yield func(uint64, []byte) bool) {
		for row := range rows {
			if !yield(row.Key(), marshal(row)) {
				return
			}
		}
	}
}
