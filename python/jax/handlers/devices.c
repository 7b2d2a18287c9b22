#include "devices.h"

#include <stdlib.h>
#include <string.h>

static job_device *table;  // by id
static size_t table_count;

static int compare_ids(const void *a, const void *b) {
  return ((const job_device *)a)->id - ((const job_device *)b)->id;
}

cot_status devices_set(const job_device *devices, size_t count) {
  devices_clear();
  TRY(call_allocate(count * sizeof *table, &table));
  table_count = count;
  memcpy(table, devices, count * sizeof *table);
  qsort(table, count, sizeof *table, compare_ids);
  return COT_OK;
}

void devices_clear(void) {
  free(table);
  table = NULL;
  table_count = 0;
}

ptrdiff_t devices_index(int id) {
  const job_device *found =
      table ? bsearch(&(job_device){.id = id}, table, table_count, sizeof *table, compare_ids) : NULL;
  return found ? found - table : -1;
}

int devices_process(int id) {
  ptrdiff_t index = devices_index(id);
  return index < 0 ? COT_NO_RANK : table[index].process;
}
