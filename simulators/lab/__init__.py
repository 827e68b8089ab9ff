"""A simulated navigation lab: tracked equipment, a calibration bench and a patient, all drawn from one seed."""
