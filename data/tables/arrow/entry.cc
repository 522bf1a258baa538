#include "data/tables/arrow/arrow_tables.h"

extern "C" const chorus::Tables* ChorusTables() {
  static const chorus::tables::ArrowTables kTables;
  return &kTables;
}
